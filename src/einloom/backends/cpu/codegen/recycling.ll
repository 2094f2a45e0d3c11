; The memory of large results.
;
; malloc hands a large block back to the system, which must clear it again before a kernel can write
; it. So such a result gets an allocator that wraps NumPy's. Once a freed size has been asked for
; again, it keeps the last few blocks, and lets the system take the largest when it needs memory.

%Handler = type {
  [16 x i64],  ; 0 its name and version
  ptr,         ; 1 the first argument of the rest
  ptr,         ; 2 malloc
  ptr,         ; 3 calloc
  ptr,         ; 4 realloc
  ptr          ; 5 free
}
%Freed = type {ptr, i64}  ; the block, or null if only its size is remembered

@capsule_name = private constant [12 x i8] c"mem_handler\00"
@numpys = internal global %Handler zeroinitializer
@ours = internal global %Handler zeroinitializer
@our_capsule = internal global ptr null
@freed = internal global [4 x %Freed] zeroinitializer
@frees = internal global i64 0
@sizes_recur = internal global i1 false
@recycling = internal global i8 0  ; a lock. A thread that finds it taken uses NumPy's allocator

@PyDataMem_DefaultHandler = external global ptr

declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyDataMem_GetHandler()
declare ptr @PyDataMem_SetHandler(ptr)

; Call it once, with the GIL.
define void @einloom_start_recycling() nounwind {
  %default = load ptr, ptr @PyDataMem_DefaultHandler
  %source = call ptr @PyCapsule_GetPointer(ptr %default, ptr @capsule_name)
  %handler = load %Handler, ptr %source
  store %Handler %handler, ptr @numpys
  store %Handler %handler, ptr @ours
  store [8 x i8] c"einloom\00", ptr @ours
  store ptr @take_block, ptr getelementptr (%Handler, ptr @ours, i64 0, i32 2)
  store ptr @give_block, ptr getelementptr (%Handler, ptr @ours, i64 0, i32 5)
  %capsule = call ptr @PyCapsule_New(ptr @ours, ptr @capsule_name, ptr null)
  store ptr %capsule, ptr @our_capsule
  ret void
}

; Makes ours the current allocator, unless the program has set its own. Says whether it did.
define internal i1 @use_our_allocator() nounwind {
  %default = load ptr, ptr @PyDataMem_DefaultHandler
  %current = call ptr @PyDataMem_GetHandler()
  call void @Py_DecRef(ptr %current)
  %usual = icmp eq ptr %current, %default
  br i1 %usual, label %set, label %leave

set:
  call void @set_allocator(ptr @our_capsule)
  br label %leave

leave:
  ret i1 %usual
}

define internal void @set_allocator(ptr %capsule.at) nounwind {
  %capsule = load ptr, ptr %capsule.at
  %earlier = call ptr @PyDataMem_SetHandler(ptr %capsule)
  call void @Py_DecRef(ptr %earlier)
  call void @PyErr_Clear()
  ret void
}

; If no kept block serves, all are freed before a new one is made, so they add nothing to its peak.
define internal ptr @take_block(ptr %context, i64 %bytes) nounwind {
entry:
  %was = atomicrmw xchg ptr @recycling, i8 1 acquire
  %locked = icmp eq i8 %was, 0
  br i1 %locked, label %search, label %request

search:
  %i = phi i64 [0, %entry], [%i.next, %continue]
  %seen = phi i1 [false, %entry], [%recurs, %continue]
  %place = getelementptr %Freed, ptr @freed, i64 %i
  %spare = load %Freed, ptr %place
  %block = extractvalue %Freed %spare, 0
  %size = extractvalue %Freed %spare, 1
  %waste = sub i64 %size, %bytes  ; which wraps if the block is too small
  %allowed = lshr i64 %bytes, 3
  %fits = icmp ule i64 %waste, %allowed
  %kept = icmp ne ptr %block, null
  %serves = and i1 %fits, %kept
  br i1 %serves, label %reuse, label %continue

reuse:
  store ptr null, ptr %place
  store atomic i8 0, ptr @recycling release, align 1
  ret ptr %block

continue:
  %recurs = or i1 %seen, %fits
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, 4
  br i1 %more, label %search, label %clear

clear:
  %j = phi i64 [0, %continue], [%j.next, %clear]
  %unwanted = getelementptr %Freed, ptr @freed, i64 %j
  call void @release_block(ptr %context, ptr %unwanted)
  %j.next = add i64 %j, 1
  %left = icmp ult i64 %j.next, 4
  br i1 %left, label %clear, label %unlock

unlock:
  store i1 %recurs, ptr @sizes_recur
  store atomic i8 0, ptr @recycling release, align 1
  br label %request

request:
  %malloc = load ptr, ptr getelementptr (%Handler, ptr @numpys, i64 0, i32 2)
  %fresh = tail call ptr %malloc(ptr %context, i64 %bytes)
  ret ptr %fresh
}

define internal void @give_block(ptr %context, ptr %block, i64 %bytes) nounwind {
  %most = load i64, ptr @most_bytes
  %share = lshr i64 %most, 4
  %modest = icmp ule i64 %bytes, %share
  %large = icmp uge i64 %bytes, $RECYCLED_BYTES  ; an array may have been resized
  %suits = and i1 %modest, %large
  br i1 %suits, label %lock, label %free

lock:
  %was = atomicrmw xchg ptr @recycling, i8 1 acquire
  %locked = icmp eq i8 %was, 0
  br i1 %locked, label %note, label %free

free:
  %numpys = load ptr, ptr getelementptr (%Handler, ptr @numpys, i64 0, i32 5)
  tail call void %numpys(ptr %context, ptr %block, i64 %bytes)
  ret void

note:
  %turn = atomicrmw add ptr @frees, i64 1 monotonic
  %oldest = and i64 %turn, 3
  %place = getelementptr %Freed, ptr @freed, i64 %oldest
  call void @release_block(ptr %context, ptr %place)
  %size.at = getelementptr %Freed, ptr %place, i64 0, i32 1
  store ptr %block, ptr %place
  store i64 %bytes, ptr %size.at
  %recurs = load i1, ptr @sizes_recur
  br i1 %recurs, label %weigh, label %release

weigh:  ; malloc might keep such a block too, and its pages may be small ones
  %plain = icmp ule i64 %bytes, $SPARE_BYTES
  br i1 %plain, label %unlock, label %offer

offer:  ; only whole huge pages, which are quick to mark, and hold nothing of malloc's own
  %address = ptrtoint ptr %block to i64
  %past = add i64 %address, $HUGE_PAGE
  %first = and i64 %past, -$HUGE_PAGE
  %end = add i64 %address, %bytes
  %last = and i64 %end, -$HUGE_PAGE
  %start = inttoptr i64 %first to ptr
  %length = sub i64 %last, %first
  %error = $OFFER_PAGES
  %offered = icmp eq i32 %error, 0
  br i1 %offered, label %unlock, label %release

release:
  call void @release_block(ptr %context, ptr %place)
  br label %unlock

unlock:
  store atomic i8 0, ptr @recycling release, align 1
  ret void
}

define internal void @release_block(ptr %context, ptr %place) nounwind {
  %spare = load %Freed, ptr %place
  %block = extractvalue %Freed %spare, 0
  %size = extractvalue %Freed %spare, 1
  %kept = icmp ne ptr %block, null
  br i1 %kept, label %free, label %exit

free:
  store ptr null, ptr %place
  %numpys = load ptr, ptr getelementptr (%Handler, ptr @numpys, i64 0, i32 5)
  call void %numpys(ptr %context, ptr %block, i64 %size)
  br label %exit

exit:
  ret void
}
