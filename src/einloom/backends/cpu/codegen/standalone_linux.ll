; How many cores exported code has on Linux.

@quota_file = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@for_reading = private constant [3 x i8] c"re\00"
@two_numbers = private constant [8 x i8] c"%ld %ld\00"

declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)

define internal i64 @usable_cores() nounwind {
  %allowed = call i64 @allowed_cores()
  %paid = call i64 @paid_cores()
  %usable = call i64 @llvm.smin.i64(i64 %allowed, i64 %paid)
  ret i64 %usable
}

define internal i64 @allowed_cores() nounwind {
entry:
  %mask = alloca [128 x i64]
  %error = call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  %answered = icmp eq i32 %error, 0
  br i1 %answered, label %count, label %exit

count:
  %word = phi i64 [0, %entry], [%next_word, %count]
  %before = phi i64 [0, %entry], [%total, %count]
  %bits.at = getelementptr i64, ptr %mask, i64 %word
  %bits = load i64, ptr %bits.at
  %set = call i64 @llvm.ctpop.i64(i64 %bits)
  %total = add i64 %before, %set
  %next_word = add i64 %word, 1
  %more = icmp ult i64 %next_word, 128
  br i1 %more, label %count, label %exit

exit:
  %cores = phi i64 [1, %entry], [%total, %count]
  ret i64 %cores
}

; A container's quota, rounded up. The file says "max" when there is none.
define internal i64 @paid_cores() nounwind {
  %quota.at = alloca i64
  %period.at = alloca i64
  %file = call ptr @fopen(ptr @quota_file, ptr @for_reading)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unlimited, label %read

read:
  %read_count = call i32 (ptr, ptr, ...) @fscanf(
      ptr %file, ptr @two_numbers, ptr %quota.at, ptr %period.at)
  call i32 @fclose(ptr %file)
  %limited = icmp eq i32 %read_count, 2
  br i1 %limited, label %divide, label %unlimited

divide:
  %quota = load i64, ptr %quota.at
  %period = load i64, ptr %period.at
  %short = sub i64 %quota, 1
  %whole = sdiv i64 %short, %period
  %cores = add i64 %whole, 1
  ret i64 %cores

unlimited:
  ret i64 $MAX_THREADS
}
