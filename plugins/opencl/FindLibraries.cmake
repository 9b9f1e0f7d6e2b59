# Looks for what the OpenCL plugin links, and sets BACKPLANE_NO_OPENCL_REASON if it is missing.
find_package(OpenCL 1.2 QUIET)
find_package(CLBlast CONFIG QUIET)

if(NOT OpenCL_FOUND)
  set(BACKPLANE_NO_OPENCL_REASON
    "OpenCL's headers and loader were not found (on Debian, install ocl-icd-opencl-dev)")
elseif(NOT CLBlast_FOUND)
  set(BACKPLANE_NO_OPENCL_REASON
    "CLBlast was not found (on Debian, install libclblast-dev; or set CLBlast_DIR)")
else()
  add_library(backplane_opencl_libraries INTERFACE)
  target_link_libraries(backplane_opencl_libraries INTERFACE OpenCL::OpenCL clblast)
  target_compile_definitions(backplane_opencl_libraries INTERFACE CL_TARGET_OPENCL_VERSION=120)
endif()
