# docker build -t tensord .
# docker run -p 8000:8000 -v ./models:/models:ro -v tensord:/data --read-only -e TENSORD_API_KEY tensord
ARG BASE=docker.io/library/debian:12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY deploy/setup.sh deploy/packages.txt deploy/
RUN bash -c 'set -e; source deploy/setup.sh; install_packages deploy/packages.txt'
COPY . .
RUN cmake -S . -B build -G Ninja && cmake --build build --target tensord && deploy/image.sh build/tensord /image

FROM scratch
COPY --from=build /image /
# The default store is $XDG_DATA_HOME/tensord. TENSORD_DATA would clash with a TENSORD_STORE.
ENV PATH=/usr/bin TENSORD_HOST=0.0.0.0 XDG_DATA_HOME=/data TMPDIR=/data
USER 65532:65532
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=6s --start-period=5m CMD ["tensord", "health"]
ENTRYPOINT ["tensord"]
CMD ["serve", "/models"]
