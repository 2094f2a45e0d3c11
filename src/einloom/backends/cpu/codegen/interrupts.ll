; Lets Python's signal handlers run while a long kernel does, so that Ctrl-C can stop it.
;
; We install no handler of our own, as the next `signal.signal` would replace it. Long loops call
; `einloom_poll` instead; see `polling.py`.

@main_thread = internal global ptr null
@last_period = internal global i64 0

declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_Occurred()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)

define void @einloom_set_main_thread(ptr %thread) nounwind {
  store ptr %thread, ptr @main_thread
  ret void
}

; Gives 0 to go on, or the status to stop with.
define i32 @einloom_poll() nounwind {
  %thread = call ptr @pthread_self()
  %main = load ptr, ptr @main_thread
  %is_main = icmp eq ptr %thread, %main
  br i1 %is_main, label %handle, label %follow

handle:
  %raised = call i1 @handler_raised()
  %own = select i1 %raised, i32 $INTERRUPTED, i32 0
  ret i32 %own

follow:
  %shared = tail call i32 @status_for_worker(ptr %thread)
  ret i32 %shared
}

; The GIL may take milliseconds to get, so handlers have their turn once in an eighth of a second.
define internal i1 @handler_raised() nounwind {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %now = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %now, 0
  %nanoseconds = extractvalue {i64, i64} %now, 1
  %whole = shl i64 %seconds, 3
  %eighths = lshr i64 %nanoseconds, 27
  %period = add i64 %whole, %eighths
  %last = load i64, ptr @last_period
  %due = icmp ne i64 %period, %last
  br i1 %due, label %lock, label %exit

lock:
  store i64 %period, ptr @last_period
  %state = call i32 @PyGILState_Ensure()
  %earlier = call ptr @PyErr_Occurred()
  %clear = icmp eq ptr %earlier, null
  br i1 %clear, label %run, label %unlock

run:
  %outcome = call i32 @PyErr_CheckSignals()
  %failed = icmp ne i32 %outcome, 0
  br label %unlock

unlock:
  %raised = phi i1 [true, %lock], [%failed, %run]
  call void @PyGILState_Release(i32 %state)
  ret i1 %raised

exit:
  ret i1 false
}

; A worker stops once its job has failed. To any other thread, that job is someone else's.
define internal i32 @status_for_worker(ptr %thread) nounwind {
entry:
  %status = load atomic i32, ptr @status monotonic, align 4
  %started = load atomic i64, ptr @started monotonic, align 8
  %shares = load atomic i64, ptr @shares monotonic, align 8
  %known = call i64 @llvm.umax.i64(i64 %started, i64 %shares)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %search, label %go_on

search:
  %id = phi i64 [1, %entry], [%next_id, %compare]
  %more = icmp ult i64 %id, %known
  br i1 %more, label %compare, label %go_on

compare:
  %handle.at = getelementptr %Worker, ptr @workers, i64 %id, i32 5
  %handle = load ptr, ptr %handle.at
  %stand_in.at = getelementptr %Worker, ptr @workers, i64 %id, i32 6
  %stand_in = load atomic ptr, ptr %stand_in.at monotonic, align 8
  %is_worker = icmp eq ptr %handle, %thread
  %stands_in = icmp eq ptr %stand_in, %thread
  %found = or i1 %is_worker, %stands_in
  %next_id = add i64 %id, 1
  br i1 %found, label %stop, label %search

stop:
  ret i32 %status

go_on:
  ret i32 0
}

; For the caller of a parallel loop, while the last tasks run on other threads.
define internal void @poll_for_job() nounwind {
  %status = call i32 @einloom_poll()
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %exit

fail:
  store atomic i32 %status, ptr @status monotonic, align 4
  br label %exit

exit:
  ret void
}
