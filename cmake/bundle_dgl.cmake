# DGL has no build for Python 3.13 or later, but its cp311 wheel runs there through ctypes. This
# installs that wheel's package into a vendor directory. A .pth file appends the directory to
# sys.path after site-packages, so a DGL that the user installs takes precedence.
set(DGL_VERSION 1.1.3)
set(DGL_BUILD_DIR ${CMAKE_BINARY_DIR}/dgl)
set(DGL_UNPACKED_DIR ${DGL_BUILD_DIR}/unpacked)
set(VENDOR_DIR _subpool_vendor)

file(GLOB DGL_WHEEL ${DGL_BUILD_DIR}/dgl-${DGL_VERSION}-*.whl)
if(NOT DGL_WHEEL)
  message(STATUS "Downloading DGL ${DGL_VERSION}; SUBPOOL_BUNDLE_DGL=OFF builds without it")
  execute_process(
    COMMAND ${Python_EXECUTABLE} -m pip download --quiet --no-deps --only-binary=:all:
            --python-version=3.11 --require-hashes -r ${CMAKE_CURRENT_LIST_DIR}/dgl-requirements.txt
            --dest ${DGL_BUILD_DIR}
    COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB DGL_WHEEL ${DGL_BUILD_DIR}/dgl-${DGL_VERSION}-*.whl)
endif()
# Unpacked on every configure, so that each patch applies exactly once.
file(REMOVE_RECURSE ${DGL_UNPACKED_DIR})
file(ARCHIVE_EXTRACT INPUT ${DGL_WHEEL} DESTINATION ${DGL_UNPACKED_DIR})

function(patch_dgl_file path old_text new_text)
  file(READ ${DGL_UNPACKED_DIR}/dgl/${path} source)
  string(REPLACE "${old_text}" "${new_text}" source "${source}")
  file(WRITE ${DGL_UNPACKED_DIR}/dgl/${path} "# Modified by subpool_dgl: see ../NOTICE.\n${source}")
endfunction()

# Without DGLBACKEND, the first import would print two lines and write ~/.dgl/config.json.
patch_dgl_file(backend/__init__.py "backend_name = None" [[backend_name = "pytorch"]])
# Its invalid escapes are a SyntaxWarning on import unless the installer compiled the bytecode.
patch_dgl_file(backend/backend.py [["""Segment reduction operator.]] [[r"""Segment reduction operator.]])

# DGL's wheel has no licence file. `packaging`, a build requirement, ships the unmodified terms.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
from importlib.metadata import distribution
print(distribution("packaging").read_text("licenses/LICENSE.APACHE").rstrip())]]
  OUTPUT_FILE ${DGL_UNPACKED_DIR}/dgl/LICENSE
  COMMAND_ERROR_IS_FATAL ANY)
configure_file(${CMAKE_CURRENT_LIST_DIR}/dgl-notice.txt ${DGL_UNPACKED_DIR}/dgl/NOTICE COPYONLY)

install(DIRECTORY ${DGL_UNPACKED_DIR}/dgl DESTINATION ${VENDOR_DIR} COMPONENT dgl
        REGEX "/(dgl_sparse|tensoradapter)$|/core\\.(cpp|cpython[^/]*)$" EXCLUDE)
# With this metadata pip treats a requirement on `dgl` as satisfied, and does not install 0.1.3.
install(FILES ${DGL_UNPACKED_DIR}/dgl-${DGL_VERSION}.dist-info/METADATA
        DESTINATION ${VENDOR_DIR}/dgl.egg-info RENAME PKG-INFO COMPONENT dgl)
file(WRITE ${DGL_BUILD_DIR}/subpool_dgl.pth "${VENDOR_DIR}\n")
install(FILES ${DGL_BUILD_DIR}/subpool_dgl.pth DESTINATION . COMPONENT dgl)
