; The thread pool.
;
; A job is cut into tasks, and each thread is dealt a contiguous share of them. It works through
; its share from the front, so a repeated call finds its data in the same core's cache, and then
; steals from the back of the others. The caller is thread 0. It waits for tasks, never for
; workers: one that is asleep, descheduled or could not be started just loses its share.
;
; A thread reads the job only after it has claimed a task. The job can't end before that task does,
; so a worker that turns up late needs no other protection.
;
; PyTorch's OpenMP threads spin for milliseconds after each of its operators, on the cores that the
; workers need. So a caller may borrow them, and they then stand in for the workers.

%Job = type {
  ptr,  ; 0 function
  ptr,  ; 1 its context
  i64,  ; 2 iterations
  i64   ; 3 tasks
}

%Worker = type {
  i64,         ; 0 unclaimed tasks: the first in the low half, and how many in the high half
  i64,         ; 1 whether it is asleep
  [14 x i64],  ; 2 padding, so that no two workers share a cache line
  [8 x i64],   ; 3 pthread_mutex_t
  [8 x i64],   ; 4 pthread_cond_t
  ptr,         ; 5 pthread_t, or null if it could not be started
  ptr,         ; 6 the pthread_t of its stand-in, while that is at work
  [14 x i64]   ; 7 padding
}

@workers = internal global [$MAX_THREADS x %Worker] zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128
@shares = internal global i64 0
@status = internal global i32 0
@unfinished = internal global i64 0, align 128
@busy = internal global i32 0, align 128
@started = internal global i64 1
@threads = internal global i64 1
@borrower = internal global ptr null
@GOMP_parallel.at = internal global ptr null
@omp_get_thread_num.at = internal global ptr null

define i64 @einloom_threads() nounwind {
  %threads = load atomic i64, ptr @threads monotonic, align 8
  ret i64 %threads
}

; Workers beyond the new count are dealt no more tasks, and fall asleep.
define void @einloom_set_threads(i64 %threads) nounwind {
  store atomic i64 %threads, ptr @threads monotonic, align 8
  ret void
}

; This thread's jobs run on an OpenMP team, until it passes nulls.
define void @einloom_borrow_threads(ptr %GOMP_parallel, ptr %omp_get_thread_num) nounwind {
  %borrows = icmp ne ptr %GOMP_parallel, null
  br i1 %borrows, label %borrow, label %give_back

borrow:
  store atomic ptr %GOMP_parallel, ptr @GOMP_parallel.at monotonic, align 8
  store atomic ptr %omp_get_thread_num, ptr @omp_get_thread_num.at monotonic, align 8
  %thread = call ptr @pthread_self()
  store atomic ptr %thread, ptr @borrower monotonic, align 8
  ret void

give_back:
  store atomic ptr null, ptr @borrower monotonic, align 8
  ret void
}

; For the child of a fork, which has none of the workers, and not the thread that kept them busy.
define void @einloom_forget_workers() nounwind {
  store i64 1, ptr @started
  store i32 0, ptr @busy
  store ptr null, ptr @borrower
  ret void
}

; Runs `i32 function(context, begin, end)` over [0, count), in ranges of at least `grain`.
define i32 @einloom_parallel(ptr %function, ptr %context, i64 %count, i64 %grain) nounwind {
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %least = call i64 @llvm.smax.i64(i64 %grain, i64 1)
  %ranges = sdiv i64 %count, %least
  %shares = call i64 @llvm.smin.i64(i64 %ranges, i64 %threads)
  %worthwhile = icmp sgt i64 %shares, 1
  br i1 %worthwhile, label %acquire, label %serial

acquire:
  %was_busy = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %was_busy, 0
  br i1 %free, label %staff, label %serial

serial:
  %own_status = tail call i32 %function(ptr %context, i64 0, i64 %count)
  ret i32 %own_status

staff:
  %borrower = load atomic ptr, ptr @borrower monotonic, align 8
  %caller = call ptr @pthread_self()
  %borrows = icmp eq ptr %borrower, %caller
  br i1 %borrows, label %publish, label %hire

hire:
  %hired = phi i1 [false, %staff], [true, %hire_one]
  %started = load i64, ptr @started
  %short = icmp ult i64 %started, %shares
  br i1 %short, label %hire_one, label %place

hire_one:
  call void @start_worker(i64 %started)
  %one_more = add i64 %started, 1
  store i64 %one_more, ptr @started
  br label %hire

place:
  $PLACE_WORKERS
  br label %publish

publish:
  %ranges_each = udiv i64 %ranges, %shares
  %each = call i64 @llvm.umin.i64(i64 %ranges_each, i64 $TASKS_PER_THREAD)
  %tasks = mul i64 %each, %shares
  store ptr %function, ptr @job
  store ptr %context, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  store i64 %count, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  store i64 %tasks, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  store atomic i64 %shares, ptr @shares monotonic, align 8
  store atomic i32 0, ptr @status monotonic, align 4
  store atomic i64 %tasks, ptr @unfinished monotonic, align 8
  %length = shl i64 %each, 32
  br label %deal

deal:
  %id = phi i64 [0, %publish], [%next_id, %dealt]
  %worker = getelementptr %Worker, ptr @workers, i64 %id
  %first = mul i64 %id, %each
  %share = or i64 %length, %first
  ; This store and load pair with those in `doze`: at least one side sees the other's.
  store atomic i64 %share, ptr %worker seq_cst, align 8
  %asleep.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %awake = icmp eq i64 %asleep, 0
  %may_stay = or i1 %awake, %borrows
  br i1 %may_stay, label %dealt, label %rouse

rouse:
  call void @wake(ptr %worker)
  br label %dealt

dealt:
  %next_id = add i64 %id, 1
  %more = icmp ult i64 %next_id, %shares
  br i1 %more, label %deal, label %start

start:
  br i1 %borrows, label %with_team, label %with_workers

with_team:  ; all of it, as OpenMP would end the threads that a smaller team leaves out
  %GOMP_parallel = load atomic ptr, ptr @GOMP_parallel.at monotonic, align 8
  %size = trunc i64 %threads to i32
  call void %GOMP_parallel(ptr @stand_in, ptr null, i32 %size, i32 0)
  br label %release

with_workers:
  call void @lead()
  br label %release

release:
  %status = load atomic i32, ptr @status monotonic, align 4
  store atomic i32 0, ptr @busy release, align 4
  ret i32 %status
}

; What each member of a borrowed team does.
define internal void @stand_in(ptr %nothing) nounwind {
  %omp_get_thread_num = load atomic ptr, ptr @omp_get_thread_num.at monotonic, align 8
  %number = call i32 %omp_get_thread_num()
  %id = zext i32 %number to i64
  %is_caller = icmp eq i64 %id, 0
  br i1 %is_caller, label %lead, label %look

lead:
  call void @lead()
  ret void

look:
  %shares = load atomic i64, ptr @shares monotonic, align 8
  %needed = icmp ult i64 %id, %shares
  br i1 %needed, label %work, label %exit

work:
  %handle.at = getelementptr %Worker, ptr @workers, i64 %id, i32 6
  %thread = call ptr @pthread_self()
  store atomic ptr %thread, ptr %handle.at monotonic, align 8
  call void @work(i64 %id)
  store atomic ptr null, ptr %handle.at monotonic, align 8
  br label %exit

exit:
  ret void
}

; The caller's part: it works, and then waits for the tasks that others have claimed.
define internal void @lead() nounwind {
entry:
  call void @work(i64 0)
  br label %wait

wait:
  %spins = phi i64 [0, %entry], [%next_spin, %spin], [%spins, %yield]
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %exit, label %idle

idle:
  %patient = icmp ult i64 %spins, $SPINS
  br i1 %patient, label %spin, label %yield

spin:
  $RELAX
  %next_spin = add i64 %spins, 1
  br label %wait

yield:  ; the thread with the last task may be waiting for this core
  call i32 @sched_yield()
  $WHILE_WAITING
  br label %wait

exit:
  ret void
}

; Runs tasks until none is unclaimed: those of share `id`, and then the others'.
define internal void @work(i64 %id) nounwind {
entry:
  %shares = load atomic i64, ptr @shares monotonic, align 8
  br label %visit

visit:
  %turn = phi i64 [0, %entry], [%next_turn, %move_on]
  %ahead = add i64 %id, %turn
  %victim = urem i64 %ahead, %shares
  %worker = getelementptr %Worker, ptr @workers, i64 %victim
  %own = icmp eq i64 %turn, 0
  br label %look

look:
  %done = phi i64 [0, %visit], [%done, %claim], [%one_more, %run]
  %share = load atomic i64, ptr %worker monotonic, align 8
  %length = lshr i64 %share, 32
  %empty = icmp eq i64 %length, 0
  br i1 %empty, label %drained, label %claim

claim:
  %shorter = sub i64 %share, u0x100000000
  %advance = zext i1 %own to i64
  %rest = add i64 %shorter, %advance
  %swap = cmpxchg ptr %worker, i64 %share, i64 %rest acquire monotonic
  %claimed = extractvalue {i64, i1} %swap, 1
  br i1 %claimed, label %run, label %look

run:
  %first = and i64 %share, u0xffffffff
  %end = add i64 %first, %length
  %last = sub i64 %end, 1
  %task = select i1 %own, i64 %first, i64 %last
  call void @run_task(i64 %task)
  %one_more = add i64 %done, 1
  br label %look

drained:
  %idle = icmp eq i64 %done, 0
  br i1 %idle, label %move_on, label %report

report:
  atomicrmw sub ptr @unfinished, i64 %done release
  br label %move_on

move_on:
  %next_turn = add i64 %turn, 1
  %more = icmp ult i64 %next_turn, %shares
  br i1 %more, label %visit, label %exit

exit:
  ret void
}

; Task t starts at t * count / tasks, worked out in a way that can't overflow.
define internal void @run_task(i64 %task) nounwind {
  %earlier = load atomic i32, ptr @status monotonic, align 4
  %abandoned = icmp ne i32 %earlier, 0
  br i1 %abandoned, label %exit, label %run

run:
  %job = load %Job, ptr @job
  %function = extractvalue %Job %job, 0
  %context = extractvalue %Job %job, 1
  %count = extractvalue %Job %job, 2
  %tasks = extractvalue %Job %job, 3
  %size = udiv i64 %count, %tasks
  %spare = urem i64 %count, %tasks
  %whole = mul i64 %task, %size
  %spare_before = mul i64 %task, %spare
  %extra_before = udiv i64 %spare_before, %tasks
  %begin = add i64 %whole, %extra_before
  %whole_after = add i64 %whole, %size
  %spare_after = add i64 %spare_before, %spare
  %extra_after = udiv i64 %spare_after, %tasks
  %end = add i64 %whole_after, %extra_after
  %status = call i32 %function(ptr %context, i64 %begin, i64 %end)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %exit

fail:
  store atomic i32 %status, ptr @status monotonic, align 4
  br label %exit

exit:
  ret void
}

define internal void @start_worker(i64 %id) nounwind {
  %handle = alloca ptr
  %worker = getelementptr %Worker, ptr @workers, i64 %id
  store [2 x i64] zeroinitializer, ptr %worker  ; a fork may have copied it in mid-job
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %argument = inttoptr i64 %id to ptr
  %error = call i32 @$CREATE_THREAD(ptr %handle, ptr null, ptr @serve, ptr %argument)
  %running = icmp eq i32 %error, 0
  %thread = load ptr, ptr %handle
  %known = select i1 %running, ptr %thread, ptr null
  %known.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  store ptr %known, ptr %known.at
  ret void
}

; A worker's whole life: it watches its share for a while after each job, and then sleeps.
define internal ptr @serve(ptr %argument) nounwind {
entry:
  %id = ptrtoint ptr %argument to i64
  %worker = getelementptr %Worker, ptr @workers, i64 %id
  br label %watch

watch:
  %spins = phi i64 [0, %entry], [0, %work], [0, %sleep], [%next_spin, %spin]
  %share = load atomic i64, ptr %worker acquire, align 8
  %dealt = icmp uge i64 %share, u0x100000000
  br i1 %dealt, label %work, label %spin

work:
  call void @work(i64 %id)
  br label %watch

spin:
  $RELAX
  %next_spin = add i64 %spins, 1
  %patient = icmp ult i64 %spins, $SPINS
  br i1 %patient, label %watch, label %sleep

sleep:
  call void @doze(ptr %worker)
  br label %watch
}

define internal void @doze(ptr %worker) nounwind {
  %asleep.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %share = load atomic i64, ptr %worker seq_cst, align 8
  %dealt = icmp uge i64 %share, u0x100000000
  br i1 %dealt, label %rise, label %wait

wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %rise

rise:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @wake(ptr %worker) nounwind {
  %asleep.at = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep.at monotonic, align 8  ; one signal is enough, however slow it is
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}
