add_executable(conv_update conv_update.c)
target_link_libraries(conv_update PRIVATE voxgrad)

file(GLOB common_sources CONFIGURE_DEPENDS common/*.c)
add_library(examples_common STATIC ${common_sources})
target_include_directories(examples_common PUBLIC common)
target_link_libraries(examples_common PUBLIC voxgrad PkgConfig::JANSSON m)

foreach(example train_unet finetune_q4k)
  file(GLOB example_sources CONFIGURE_DEPENDS ${example}/*.c)
  add_executable(${example} ${example_sources})
  target_link_libraries(${example} PRIVATE examples_common)
endforeach()
