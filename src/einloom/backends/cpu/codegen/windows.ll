; The functions of `posix.ll`, as far as we use them, in terms of those of Windows.
;
; A thread is known by its id, as it is to Python. A failure that we act on gives ENOMEM.

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare i32 @GetCurrentThreadId()
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @FlsAlloc(ptr)
declare ptr @FlsGetValue(i32)
declare i32 @FlsSetValue(i32, ptr)
declare i32 @SwitchToThread()
declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)
declare i64 @GetTickCount64()

define internal i32 @pthread_create(ptr %handle, ptr %unused, ptr %life, ptr %argument) nounwind {
  %id.at = alloca i32
  %thread = call ptr @CreateThread(  ; the flag says that the stack is reserved, and not committed
      ptr null, i64 $WORKER_STACK_BYTES, ptr %life, ptr %argument, i32 u0x10000, ptr %id.at)
  %failed = icmp eq ptr %thread, null
  br i1 %failed, label %fail, label %succeed

succeed:
  call i32 @CloseHandle(ptr %thread)
  %id = load i32, ptr %id.at
  %name = inttoptr i32 %id to ptr
  store ptr %name, ptr %handle
  ret i32 0

fail:
  ret i32 12
}

define internal ptr @pthread_self() nounwind {
  %id = call i32 @GetCurrentThreadId()
  %name = inttoptr i32 %id to ptr
  ret ptr %name
}

define internal i32 @pthread_mutex_init(ptr %mutex, ptr %unused) nounwind {
  call void @InitializeSRWLock(ptr %mutex)
  ret i32 0
}

define internal i32 @pthread_mutex_lock(ptr %mutex) nounwind {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret i32 0
}

define internal i32 @pthread_mutex_unlock(ptr %mutex) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret i32 0
}

define internal i32 @pthread_cond_init(ptr %condition, ptr %unused) nounwind {
  call void @InitializeConditionVariable(ptr %condition)
  ret i32 0
}

define internal i32 @pthread_cond_wait(ptr %condition, ptr %mutex) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret i32 0
}

define internal i32 @pthread_cond_signal(ptr %condition) nounwind {
  call void @WakeConditionVariable(ptr %condition)
  ret i32 0
}

; Only the storage of fibres has destructors. A thread without fibres counts as one.
define internal i32 @pthread_key_create(ptr %key, ptr %destructor) nounwind {
  %index = call i32 @FlsAlloc(ptr %destructor)
  store i32 %index, ptr %key
  %failed = icmp eq i32 %index, -1
  %error = select i1 %failed, i32 12, i32 0
  ret i32 %error
}

define internal ptr @pthread_getspecific(i64 %key) nounwind {
  %index = trunc i64 %key to i32
  %value = tail call ptr @FlsGetValue(i32 %index)
  ret ptr %value
}

define internal i32 @pthread_setspecific(i64 %key, ptr %value) nounwind {
  %index = trunc i64 %key to i32
  call i32 @FlsSetValue(i32 %index, ptr %value)
  ret i32 0
}

define internal i32 @sched_yield() nounwind {
  call i32 @SwitchToThread()
  ret i32 0
}

define internal i32 @posix_memalign(ptr %result, i64 %alignment, i64 %size) nounwind {
  %block = call ptr @_aligned_malloc(i64 %size, i64 %alignment)
  store ptr %block, ptr %result
  %failed = icmp eq ptr %block, null
  %error = select i1 %failed, i32 12, i32 0
  ret i32 %error
}

define internal i32 @clock_gettime(i32 %unused, ptr %time) nounwind {
  %milliseconds = call i64 @GetTickCount64()
  %seconds = udiv i64 %milliseconds, 1000
  %rest = urem i64 %milliseconds, 1000
  %nanoseconds = mul i64 %rest, 1000000
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  store i64 %seconds, ptr %time
  store i64 %nanoseconds, ptr %nanoseconds.at
  ret i32 0
}
