add_library(cli_program STATIC program.c)
target_include_directories(cli_program PUBLIC .)
target_link_libraries(cli_program PUBLIC voxgrad m)

file(GLOB command_sources CONFIGURE_DEPENDS *.c)
list(FILTER command_sources EXCLUDE REGEX "/program\\.c$")
add_executable(voxgrad_command ${command_sources})
set_target_properties(voxgrad_command PROPERTIES OUTPUT_NAME voxgrad)
target_link_libraries(voxgrad_command PRIVATE cli_program voxgrad_jansson ${CMAKE_DL_LIBS})

if(VOXGRAD_INSTALL)
  file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(voxgrad_command PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries_from_programs}")
  install(TARGETS voxgrad_command)
  install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME voxgrad)
  # The command has to run for this, which after cross-compiling it cannot.
  if(NOT CMAKE_CROSSCOMPILING)
    add_custom_command(OUTPUT voxgrad.1 DEPENDS voxgrad_command write-man-page VERBATIM
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/write-man-page voxgrad.1 $<TARGET_FILE:voxgrad_command>)
    add_custom_target(voxgrad_man_page ALL DEPENDS voxgrad.1)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/voxgrad.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  endif()
endif()
