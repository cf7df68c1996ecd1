# `cmake --install build`, and the .deb of `cmake --build build --target package`.
include(GNUInstallDirs)

add_custom_command(OUTPUT tensord.1.gz
  COMMAND ${PROJECT_SOURCE_DIR}/deploy/linux/man.sh $<TARGET_FILE:tensord> > tensord.1
  COMMAND gzip -9nf tensord.1
  DEPENDS tensord deploy/linux/man.sh)
add_custom_target(man_page ALL DEPENDS tensord.1.gz)

install(TARGETS tensord)
install(FILES ${PROJECT_BINARY_DIR}/tensord.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES deploy/linux/tensord.service DESTINATION lib/systemd/system)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tensord project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "model server for ONNX, TensorFlow and JSON graphs")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "It runs models on CPUs for clients of Triton, KServe and TensorFlow Serving,
and keeps each client's variables in a durable scope over shared weights.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# It is loaded on first use, where dpkg-shlibdeps cannot see it.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libopenblas0-pthread)
include(CPack)
