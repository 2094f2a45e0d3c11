; On macOS a thread's stack is only 512 KB unless it asks, and one kernel's frame may be larger.

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)

define internal i32 @create_roomy_thread(ptr %handle, ptr %unused, ptr %life, ptr %argument) nounwind {
  %attributes = alloca [8 x i64]
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 $WORKER_STACK_BYTES)
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr %life, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret i32 %error
}
