/// llama.cpp's programs print through a thread, and on a busy machine exit before it has written
/// their last lines. Preloaded into one, this waits for that thread.
struct common_log;
[[gnu::weak]] common_log* common_log_main();
[[gnu::weak]] void common_log_pause(common_log* log);

[[gnu::destructor]] static void flush_log() {
  if (common_log_main != nullptr) common_log_pause(common_log_main());
}
