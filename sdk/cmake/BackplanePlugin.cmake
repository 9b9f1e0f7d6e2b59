# backplane_add_plugin(NAME sources...)
#
# Defines the target backplane_<NAME>, which builds libbackplane_<NAME>.so. The file exports its
# entry point alone, and does not link libbackplane. It is written to the folder
# BACKPLANE_PLUGIN_OUTPUT_DIRECTORY, if that is set.
function(backplane_add_plugin name)
  if(NOT name MATCHES "^[a-z][a-z0-9_]*$" OR name MATCHES "^(gpu|auto)$")
    message(FATAL_ERROR
      "The plugin name \"${name}\" must match [a-z][a-z0-9_]*, and be neither gpu nor auto")
  endif()
  set(target backplane_${name})
  set(script "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map")
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE Backplane::sdk)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_target_properties(${target} PROPERTIES
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    DEBUG_POSTFIX ""
    LINK_DEPENDS "${script}")
  if(BACKPLANE_PLUGIN_OUTPUT_DIRECTORY)
    set_target_properties(${target} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY "${BACKPLANE_PLUGIN_OUTPUT_DIRECTORY}")
  endif()
endfunction()
