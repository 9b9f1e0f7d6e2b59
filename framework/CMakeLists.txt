find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)

# What the probe shares with the library, so that it does with a plugin just what the host will.
add_library(backplane_loading OBJECT
  src/config/selector.cpp
  src/core/exit.cpp
  src/core/log.cpp
  src/core/process.cpp
  src/core/text.cpp
  src/backend/abi_call.cpp
  src/registry/device_list.cpp
  src/registry/library_file.cpp
  src/registry/plugin.cpp)
target_compile_features(backplane_loading PUBLIC cxx_std_20)
target_include_directories(backplane_loading PUBLIC include src)
# Boost, spdlog, toml++ and the JSON library are compiled in from their headers, and the version script hides them:
# a host may use other versions, or have none.
target_include_directories(backplane_loading SYSTEM PRIVATE
  $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(backplane_loading PRIVATE BOOST_DLL_USE_STD_FS FMT_HEADER_ONLY)
target_link_libraries(backplane_loading PUBLIC Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(backplane_loading PROPERTIES
  POSITION_INDEPENDENT_CODE ON UNITY_BUILD ${BACKPLANE_UNITY_BUILD})

set_source_files_properties(src/core/log.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(backplane_probe src/probe/main.cpp)
target_link_libraries(backplane_probe PRIVATE backplane_loading)
set_target_properties(backplane_probe PROPERTIES
  OUTPUT_NAME backplane-probe RUNTIME_OUTPUT_DIRECTORY ${BACKPLANE_PLUGIN_OUTPUT_DIRECTORY})

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} src/*/*.cpp src/*/*/*.cpp)
get_target_property(loading_sources backplane_loading SOURCES)
list(REMOVE_ITEM sources ${loading_sources} src/probe/main.cpp)
add_library(backplane SHARED $<TARGET_OBJECTS:backplane_loading> ${sources})
add_library(Backplane::backplane ALIAS backplane)

target_compile_features(backplane PUBLIC cxx_std_20)
target_include_directories(backplane
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)

target_include_directories(backplane SYSTEM PRIVATE
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(src/core/version.cpp PROPERTIES
  COMPILE_DEFINITIONS BACKPLANE_VERSION_TEXT="${PROJECT_VERSION}")
add_dependencies(backplane backplane_probe)
target_link_libraries(backplane PRIVATE Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(backplane PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/backplane.map"
  "LINKER:-Bsymbolic-functions"
  "LINKER:-z,nodelete")
# GCC clears and copies a command's few hundred bytes with `rep` instructions, whose start-up alone
# takes a quarter of a small op's time.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(backplane PRIVATE -mstringop-strategy=libcall)
endif()
target_compile_options(backplane PRIVATE -fno-semantic-interposition -fno-plt)
set_target_properties(backplane PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/backplane.map
  # These sources are small and share their headers, so batches compile several times faster.
  UNITY_BUILD ${BACKPLANE_UNITY_BUILD}
  UNITY_BUILD_MODE GROUP)
# What a small op or an allocation passes through is one batch, so that it can be inlined.
foreach(source IN LISTS sources)
  if(source MATCHES "/(object|layouts|plugin_context|allocator|block|block_cache|definition|planner|run|ops|executor|stream|stream_state)[.]cpp")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP calls)
  elseif(source MATCHES "^src/(config|registry)/" AND NOT source MATCHES toml_reader)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP choosing)
  elseif(source MATCHES "^src/c/")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP c)
  elseif(source MATCHES "^src/(program|ops/definitions)/")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP definitions)
  elseif(source MATCHES "^src/(debug|ops)/" AND NOT source MATCHES "trace_file|stand_in")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ops)
  elseif(source MATCHES "^src/(api|backend|device|memory|stream|timeline)/")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP devices)
  endif()
endforeach()

# That batch is large enough for GCC to stop inlining even the smallest functions.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/backplane.dir/Unity/unity_calls_cxx.cxx
  PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=150>)

# These run only when a call is planned, or beside an old CPU plugin, and are slow to optimise.
set_source_files_properties(src/ops/stand_in.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/backplane.dir/Unity/unity_definitions_cxx.cxx
  PROPERTIES COMPILE_OPTIONS "-O1;-ffp-contract=off")

# A wheel cannot hold links, so it has the library under its soname alone.
if(SKBUILD)
  install(TARGETS backplane EXPORT BackplaneTargets LIBRARY NAMELINK_SKIP)
else()
  set_target_properties(backplane PROPERTIES VERSION ${PROJECT_VERSION})
  install(TARGETS backplane EXPORT BackplaneTargets)
endif()
install(TARGETS backplane_probe DESTINATION ${CMAKE_INSTALL_LIBDIR}/backplane)
install(DIRECTORY include/ TYPE INCLUDE)
