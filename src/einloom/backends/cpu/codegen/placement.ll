; Keeps the workers off the caller's core, on Linux.
;
; When no core is idle, as while another library's threads spin after their last call, the kernel
; wakes a worker on the core that woke it. The two then take turns, at half the speed, for as long
; as the calls go on.

@callers_core = internal global i32 -1

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @pthread_setaffinity_np(ptr, i64, ptr)

define internal void @place_workers(i1 %some_are_new) nounwind {
entry:
  %cores.at = alloca [128 x i8], align 8
  %core = call i32 @sched_getcpu()
  %before = load i32, ptr @callers_core
  %moved = icmp ne i32 %core, %before
  %stale = or i1 %moved, %some_are_new
  br i1 %stale, label %ask, label %exit

ask:
  store i32 %core, ptr @callers_core
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %cores.at)
  %answered = icmp eq i32 %error, 0
  %listed = icmp ult i32 %core, 1024
  %known = and i1 %answered, %listed
  br i1 %known, label %exclude, label %exit

exclude:  ; an empty set is refused, which leaves a worker where it was allowed before
  %byte = lshr i32 %core, 3
  %byte.at = getelementptr i8, ptr %cores.at, i32 %byte
  %place = trunc i32 %core to i8
  %others = call i8 @llvm.fshl.i8(i8 -2, i8 -2, i8 %place)
  %eight = load i8, ptr %byte.at
  %seven = and i8 %eight, %others
  store i8 %seven, ptr %byte.at
  %started = load i64, ptr @started
  br label %visit

visit:
  %id = phi i64 [1, %exclude], [%next_id, %move_on]
  %handle.at = getelementptr %Worker, ptr @workers, i64 %id, i32 5
  %handle = load ptr, ptr %handle.at
  %running = icmp ne ptr %handle, null
  br i1 %running, label %confine, label %move_on

confine:
  call i32 @pthread_setaffinity_np(ptr %handle, i64 128, ptr %cores.at)
  br label %move_on

move_on:
  %next_id = add i64 %id, 1
  %more = icmp ult i64 %next_id, %started
  br i1 %more, label %visit, label %exit

exit:
  ret void
}
