; Scratch memory.
;
; malloc hands large blocks back to the system, and touching fresh pages costs more than most
; kernels do. So each thread keeps the blocks that it freed last, newest first, as a linked list.

%Block = type {
  ptr,       ; 0 the next spare block
  i64,       ; 1 capacity in bytes
  [6 x i64]  ; 2 padding, which keeps what follows aligned to 64 bytes
}

@spares = internal global i64 0  ; pthread_key_t, whose value on each thread is that thread's list
@most_bytes = internal global i64 -1

; Call it once, before anything else. It returns 0, or an errno.
define i32 @einloom_start() nounwind {
  %error = tail call i32 @pthread_key_create(ptr @spares, ptr @free_list)
  ret i32 %error
}

; In a container, the system grants more than the process may touch.
define void @einloom_limit_memory(i64 %bytes) nounwind {
  store i64 %bytes, ptr @most_bytes
  ret void
}

define ptr @einloom_alloc(i64 %bytes) nounwind {
entry:
  %head = alloca ptr
  %key = load i64, ptr @spares
  %newest = call ptr @pthread_getspecific(i64 %key)
  store ptr %newest, ptr %head
  br label %search

search:
  %link = phi ptr [%head, %entry], [%spare, %measure]
  %spare = load ptr, ptr %link
  %exhausted = icmp eq ptr %spare, null
  br i1 %exhausted, label %afford, label %measure

measure:  ; a spare serves if at least half of it would be used
  %capacity.at = getelementptr %Block, ptr %spare, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %waste = sub i64 %capacity, %bytes
  %enough = icmp uge i64 %capacity, %bytes
  %snug = icmp ule i64 %waste, %bytes
  %serves = and i1 %enough, %snug
  br i1 %serves, label %reuse, label %search

reuse:
  %next = load ptr, ptr %spare
  store ptr %next, ptr %link
  %others = load ptr, ptr %head
  call i32 @pthread_setspecific(i64 %key, ptr %others)
  %reused = getelementptr %Block, ptr %spare, i64 1
  ret ptr %reused

afford:
  %most = load i64, ptr @most_bytes
  %fits = icmp ule i64 %bytes, %most
  br i1 %fits, label %request, label %refuse

request:
  %size = call i64 @llvm.uadd.sat.i64(i64 %bytes, i64 64)
  %large = icmp uge i64 %bytes, $HUGE_PAGE
  %huge = and i1 %large, $HAS_HUGE_PAGES
  %alignment = select i1 %huge, i64 $HUGE_PAGE, i64 64
  %error = call i32 @posix_memalign(ptr %head, i64 %alignment, i64 %size)
  %granted = icmp eq i32 %error, 0
  br i1 %granted, label %prepare, label %refuse

prepare:
  %block = load ptr, ptr %head
  br i1 %huge, label %advise, label %label

advise:
  $ASK_FOR_HUGE_PAGES
  br label %label

label:
  %new_capacity.at = getelementptr %Block, ptr %block, i64 0, i32 1
  store i64 %bytes, ptr %new_capacity.at
  %fresh = getelementptr %Block, ptr %block, i64 1
  ret ptr %fresh

refuse:
  ret ptr null
}

; Puts the block first on this thread's list, and frees those that the list then has no room for.
define void @einloom_free(ptr %memory) nounwind {
  %head = alloca ptr
  %absent = icmp eq ptr %memory, null
  br i1 %absent, label %exit, label %push

push:
  %freed = getelementptr %Block, ptr %memory, i64 -1
  %key = load i64, ptr @spares
  %older = call ptr @pthread_getspecific(i64 %key)
  store ptr %older, ptr %freed
  store ptr %freed, ptr %head
  br label %walk

walk:
  %link = phi ptr [%head, %push], [%block, %weigh], [%link, %drop]
  %kept = phi i64 [0, %push], [%total, %weigh], [%kept, %drop]
  %block = load ptr, ptr %link
  %end = icmp eq ptr %block, null
  br i1 %end, label %save, label %weigh

weigh:  ; small blocks count as larger than they are, which keeps the list short
  %capacity.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %weight = call i64 @llvm.umax.i64(i64 %capacity, i64 $LEAST_SPARE_WEIGHT)
  %total = add i64 %kept, %weight
  %room = icmp ule i64 %total, $SPARE_BYTES
  br i1 %room, label %walk, label %drop

drop:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @$FREE_ALIGNED(ptr %block)
  br label %walk

save:
  %newest = load ptr, ptr %head
  call i32 @pthread_setspecific(i64 %key, ptr %newest)
  br label %exit

exit:
  ret void
}

; Runs when a thread ends.
define internal void @free_list(ptr %newest) nounwind {
entry:
  br label %look

look:
  %block = phi ptr [%newest, %entry], [%next, %drop]
  %end = icmp eq ptr %block, null
  br i1 %end, label %exit, label %drop

drop:
  %next = load ptr, ptr %block
  call void @$FREE_ALIGNED(ptr %block)
  br label %look

exit:
  ret void
}
