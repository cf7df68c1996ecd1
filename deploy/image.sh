#!/usr/bin/env bash
# image.sh BINARY ROOT makes the container's file system: tensord, the libraries that it loads, and their licences.
set -euo pipefail
binary=$1 image=$2

# Records the package of a file as distroless images do, so that vulnerability scanners find it.
credit() {
    local package
    package=$(dpkg-query --search "*${1#/usr}" | head -1 | cut -d: -f1)
    dpkg-query --status "$package" >"$image/var/lib/dpkg/status.d/$package"
    install -D -m 644 "/usr/share/doc/$package/copyright" "$image/usr/share/doc/$package/copyright"
}

install -d "$image"/{etc,models,usr/lib,var/lib/dpkg/status.d}
install -d -o 65532 -g 65532 "$image/data"
install -D --strip "$binary" "$image/usr/bin/tensord"
install -m 644 /etc/os-release "$image/etc"
echo 'tensord:x:65532:65532::/data:' >"$image/etc/passwd"
echo 'tensord:x:65532:' >"$image/etc/group"

# Only the matrix product of OpenBLAS is used. Without LAPACK and the Fortran runtime it is half the size.
archive=$(pkg-config --variable=libdir openblas)/libopenblas.a
cc -shared -s -o "$image/usr/lib/libopenblas.so.0" \
    -Wl,-u,cblas_dgemm,-u,openblas_set_num_threads,-z,defs "$archive" -lm -pthread
credit "$(realpath "$archive")"

for library in $(ldd "$binary" | grep -o '/[^ ]*'); do
    install -D "$library" "$image$library"
    credit "$(realpath "$library")"
done
