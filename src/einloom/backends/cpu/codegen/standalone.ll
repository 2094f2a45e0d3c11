; What exported code does for itself, where Python would otherwise: it starts the pool, and makes
; the results whose size only the kernel knows.

%Caller = type {
  ptr,  ; 0 allocate
  ptr   ; 1 a Made for each result
}

%Made = type {
  ptr,  ; 0 the array, or null
  i64,  ; 1 its length
  i64   ; 2 the size of an element
}

@progress = internal global i32 0  ; 1 while a thread starts the pool, and 2 afterwards
@start_error = internal global i32 0

@threads_setting = private constant [20 x i8] c"EINLOOM_NUM_THREADS\00"
@openmp_setting = private constant [16 x i8] c"OMP_NUM_THREADS\00"

declare ptr @getenv(ptr)
declare i64 @atol(ptr)
declare ptr @malloc(i64)
declare i32 @pthread_atfork(ptr, ptr, ptr)

; Every exported function calls this first. It returns 0, or an errno.
define i32 @einloom_ready() nounwind {
entry:
  br label %look

look:
  %progress = load atomic i32, ptr @progress acquire, align 4
  switch i32 %progress, label %exit [i32 0, label %claim
                                     i32 1, label %wait]

wait:
  call i32 @sched_yield()
  br label %look

claim:
  %swap = cmpxchg ptr @progress, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue {i32, i1} %swap, 1
  br i1 %claimed, label %start, label %look

start:
  $STAY_LOADED
  %key_error = call i32 @einloom_start()
  %fork_error = call i32 @pthread_atfork(ptr null, ptr null, ptr @einloom_forget_workers)
  %either = or i32 %key_error, %fork_error
  store i32 %either, ptr @start_error
  %wanted = call i64 @wanted_threads()
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 $MAX_THREADS)
  call void @einloom_set_threads(i64 %threads)
  store atomic i32 2, ptr @progress release, align 4
  br label %exit

exit:
  %error = load i32, ptr @start_error
  ret i32 %error
}

define internal i64 @wanted_threads() nounwind {
  %ours = call ptr @getenv(ptr @threads_setting)
  %openmps = call ptr @getenv(ptr @openmp_setting)
  %lacking = icmp eq ptr %ours, null
  %setting = select i1 %lacking, ptr %openmps, ptr %ours
  %unset = icmp eq ptr %setting, null
  br i1 %unset, label %default, label %read

read:
  %number = call i64 @atol(ptr %setting)
  %positive = icmp sgt i64 %number, 0
  br i1 %positive, label %obey, label %default

obey:
  ret i64 %number

default:
  %usable = call i64 @usable_cores()
  %cores = call i64 @llvm.smax.i64(i64 %usable, i64 1)
  ret i64 %cores
}

; A kernel's way to make a result. An empty one gets memory too, as null would mean failure.
define ptr @einloom_make_result(ptr %caller, i64 %result, ptr %shape) nounwind {
  %length = load i64, ptr %shape  ; an exported kernel makes only vectors
  %table.at = getelementptr %Caller, ptr %caller, i64 0, i32 1
  %table = load ptr, ptr %table.at
  %row = getelementptr %Made, ptr %table, i64 %result
  %earlier = load %Made, ptr %row
  %old = extractvalue %Made %earlier, 0
  call void @free(ptr %old)
  %size = extractvalue %Made %earlier, 2
  %least = call i64 @llvm.umax.i64(i64 %length, i64 1)
  %product = call {i64, i1} @llvm.umul.with.overflow.i64(i64 %least, i64 %size)
  %wrapped = extractvalue {i64, i1} %product, 0
  %absurd = extractvalue {i64, i1} %product, 1
  %bytes = select i1 %absurd, i64 -1, i64 %wrapped
  %array = call ptr @malloc(i64 %bytes)
  %placed = insertvalue %Made %earlier, ptr %array, 0
  %made = insertvalue %Made %placed, i64 %length, 1
  store %Made %made, ptr %row
  ret ptr %array
}
