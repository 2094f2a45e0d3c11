; Checks that Python objects fit a kernel's signature. `runtime.native` packs the Signature.
;
; A call works in an array of words, where each slot (a parameter or a result) has a place: for a
; scalar's value, or for an array's address, shape and strides in bytes. A pointer has the number of
; its elements in place of its first stride.

%Object = type {[$REFERENCE_COUNT_WORDS x i64], ptr}  ; 1 its type
%Array = type {
  %Object,
  ptr,  ; 1 data
  i32,  ; 2 rank
  ptr,  ; 3 shape
  ptr,  ; 4 strides
  ptr,  ; 5 base
  ptr,  ; 6 dtype
  i32   ; 7 flags
}

%Slot = type {
  ptr,  ; 0 dtype
  i64,  ; 1 the size of an element
  i64,  ; 2 rank, or -1 for a scalar
  i64,  ; 3 its place among the words
  i1,   ; 4 whether the kernel writes it
  i1,   ; 5 whether it is a result that the kernel allocates
  i1,   ; 6 whether the caller may leave it out
  ptr,  ; 7 the Python type that a scalar may have
  ptr,  ; 8 the NumPy type that a scalar may have
  i1,   ; 9 whether an array that is only read must be aligned
  i1    ; 10 whether it is C's pointer, for which a contiguous array of any shape will do
}

%Signature = type {
  ptr,         ; 0 i32 expect(host, words): checks the sizes, and writes the layout due of each array
  ptr,         ; 1 i32 launch(host, words): runs the kernel
  i64,         ; 2 parameters
  i64,         ; 3 slots
  i64,         ; 4 words
  i1,          ; 5 whether the kernel is too brief for releasing the GIL to pay
  [0 x %Slot]  ; 6
}

; What one call has in a slot.
%Held = type {
  ptr,  ; 0 the caller's object, or None
  ptr,  ; 1 the result made in its stead, or null
  i64,  ; 2 the address of the first byte of the caller's array
  i64   ; 3 and of the byte after its last; both are 0 if it has none
}

@_Py_NoneStruct = external global %Object
@PyArray_Type = external global %Object

declare void @PyErr_Clear()
declare i8 @PyArray_EquivTypes(ptr, ptr)
declare i32 @PyArray_Pack(ptr, ptr, ptr)

; Whether all the arguments fit. If so, `words` lacks only the addresses of results yet to be made.
define internal i1 @bind(ptr %signature, ptr %args, i64 %count, ptr %words, ptr %helds) nounwind {
entry:
  %params.at = getelementptr %Signature, ptr %signature, i64 0, i32 2
  %slots.at = getelementptr %Signature, ptr %signature, i64 0, i32 3
  %table = getelementptr %Signature, ptr %signature, i64 0, i32 6
  %params = load i64, ptr %params.at
  %slots = load i64, ptr %slots.at
  %without_outs = icmp eq i64 %count, %params
  %with_outs = icmp eq i64 %count, %slots
  %counted = or i1 %without_outs, %with_outs
  br i1 %counted, label %read.loop, label %refuse

read.loop:
  %i = phi i64 [0, %entry], [%i.next, %hold], [%i.next, %read]
  %i.more = icmp ult i64 %i, %slots
  br i1 %i.more, label %fetch, label %expect

fetch:
  %passed = icmp ult i64 %i, %count
  br i1 %passed, label %take, label %hold

take:
  %arg.at = getelementptr ptr, ptr %args, i64 %i
  %arg = load ptr, ptr %arg.at
  br label %hold

hold:
  %object = phi ptr [@_Py_NoneStruct, %fetch], [%arg, %take]
  %i.held = getelementptr %Held, ptr %helds, i64 %i
  %holding = insertvalue %Held zeroinitializer, ptr %object, 0
  store %Held %holding, ptr %i.held
  %i.next = add i64 %i, 1
  %i.slot = getelementptr %Slot, ptr %table, i64 %i
  %optional.at = getelementptr %Slot, ptr %i.slot, i64 0, i32 6
  %optional = load i1, ptr %optional.at
  %is_none = icmp eq ptr %object, @_Py_NoneStruct
  %absent = and i1 %optional, %is_none
  br i1 %absent, label %read.loop, label %read

read:
  %readable = call i1 @read_argument(ptr %i.slot, ptr %object, ptr %words)
  br i1 %readable, label %read.loop, label %refuse

expect:
  %expecter = load ptr, ptr %signature
  %objection = call i32 %expecter(ptr null, ptr %words)
  %acceptable = icmp eq i32 %objection, 0
  br i1 %acceptable, label %compare.loop, label %refuse

compare.loop:
  %j = phi i64 [0, %expect], [%j.next, %compare]
  %j.more = icmp ult i64 %j, %count
  br i1 %j.more, label %compare, label %separate.loop

compare:
  %j.slot = getelementptr %Slot, ptr %table, i64 %j
  %j.held = getelementptr %Held, ptr %helds, i64 %j
  %j.next = add i64 %j, 1
  %as_expected = call i1 @check_layout(ptr %j.slot, ptr %j.held, ptr %words)
  br i1 %as_expected, label %compare.loop, label %refuse

separate.loop:
  %k = phi i64 [0, %compare.loop], [%k.next, %classify], [%k.next, %separate]
  %k.more = icmp ult i64 %k, %count
  br i1 %k.more, label %classify, label %accept

classify:
  %written.at = getelementptr %Slot, ptr %table, i64 %k, i32 4
  %written = load i1, ptr %written.at
  %k.next = add i64 %k, 1
  br i1 %written, label %separate, label %separate.loop

separate:
  %overlaps = call i1 @overlaps_another(ptr %helds, i64 %count, i64 %k)
  br i1 %overlaps, label %refuse, label %separate.loop

accept:
  ret i1 true

refuse:
  ret i1 false
}

; Copies what the kernel needs of `object` to the slot's place, if it is of the right kind.
define internal i1 @read_argument(ptr %slot, ptr %object, ptr %words) nounwind {
  %row = load %Slot, ptr %slot
  %dtype = extractvalue %Slot %row, 0
  %rank = extractvalue %Slot %row, 2
  %offset = extractvalue %Slot %row, 3
  %place = getelementptr i64, ptr %words, i64 %offset
  %type.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is_scalar = icmp slt i64 %rank, 0
  br i1 %is_scalar, label %scalar, label %array

scalar:
  %python_type = extractvalue %Slot %row, 7
  %numpy_type = extractvalue %Slot %row, 8
  %is_python = icmp eq ptr %type, %python_type
  %is_numpy = icmp eq ptr %type, %numpy_type
  %is_number = or i1 %is_python, %is_numpy
  br i1 %is_number, label %convert, label %refuse

convert:
  %error = call i32 @PyArray_Pack(ptr %dtype, ptr %place, ptr %object)
  %in_range = icmp eq i32 %error, 0
  br i1 %in_range, label %accept, label %overflow

overflow:
  call void @PyErr_Clear()
  br label %refuse

array:
  %is_array = icmp eq ptr %type, @PyArray_Type
  %late = extractvalue %Slot %row, 5
  %early = xor i1 %late, true
  %eligible = and i1 %is_array, %early
  br i1 %eligible, label %inspect, label %refuse

inspect:
  %fields = load %Array, ptr %object
  %own_rank = extractvalue %Array %fields, 2
  %own_rank.wide = zext i32 %own_rank to i64
  %same_rank = icmp eq i64 %own_rank.wide, %rank
  %written = extractvalue %Slot %row, 4
  %aligned = extractvalue %Slot %row, 9
  %to_read = select i1 %aligned, i32 $ALIGNED, i32 0
  %to_use = select i1 %written, i32 $ALIGNED_AND_WRITEABLE, i32 %to_read
  %is_pointer = extractvalue %Slot %row, 10
  %order = select i1 %is_pointer, i32 $CONTIGUOUS, i32 0
  %needed = or i32 %to_use, %order
  %flags = extractvalue %Array %fields, 7
  %present = and i32 %flags, %needed
  %usable = icmp eq i32 %present, %needed
  %shapely = or i1 %same_rank, %is_pointer
  %suitable = and i1 %shapely, %usable
  br i1 %suitable, label %identify, label %refuse

identify:
  %own_dtype = extractvalue %Array %fields, 6
  %identical = icmp eq ptr %own_dtype, %dtype
  br i1 %identical, label %copy, label %equate

equate:  ; an unpickled array, for one, has a dtype object of its own
  %verdict = call i8 @PyArray_EquivTypes(ptr %own_dtype, ptr %dtype)
  %equal = icmp ne i8 %verdict, 0
  br i1 %equal, label %copy, label %refuse

copy:
  %data = extractvalue %Array %fields, 1
  %shape = extractvalue %Array %fields, 3
  %strides = extractvalue %Array %fields, 4
  store ptr %data, ptr %place
  %shape.place = getelementptr i64, ptr %place, i64 1
  %strides.place = getelementptr i64, ptr %shape.place, i64 %rank
  br i1 %is_pointer, label %count.loop, label %axis.loop

count.loop:
  %counted = phi i64 [0, %copy], [%counted.next, %multiply]
  %count = phi i64 [1, %copy], [%product, %multiply]
  store i64 %count, ptr %strides.place
  %uncounted = icmp ult i64 %counted, %own_rank.wide
  br i1 %uncounted, label %multiply, label %accept

multiply:
  %factor.at = getelementptr i64, ptr %shape, i64 %counted
  %factor = load i64, ptr %factor.at
  %product = mul i64 %count, %factor
  %counted.next = add i64 %counted, 1
  br label %count.loop

axis.loop:
  %axis = phi i64 [0, %copy], [%axis.next, %copy_axis]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %copy_axis, label %accept

copy_axis:
  %extent.from = getelementptr i64, ptr %shape, i64 %axis
  %extent.to = getelementptr i64, ptr %shape.place, i64 %axis
  %extent = load i64, ptr %extent.from
  store i64 %extent, ptr %extent.to
  %stride.from = getelementptr i64, ptr %strides, i64 %axis
  %stride.to = getelementptr i64, ptr %strides.place, i64 %axis
  %stride = load i64, ptr %stride.from
  store i64 %stride, ptr %stride.to
  %axis.next = add i64 %axis, 1
  br label %axis.loop

accept:
  ret i1 true

refuse:
  ret i1 false
}

; Whether an array has the shape and strides in the slot's place. It notes the bytes that it spans.
; A stride that is never taken doesn't count: that of an axis of extent 1, or any of an empty array.
define internal i1 @check_layout(ptr %slot, ptr %held, ptr %words) nounwind {
  %row = load %Slot, ptr %slot
  %rank = extractvalue %Slot %row, 2
  %object = load ptr, ptr %held
  %is_scalar = icmp slt i64 %rank, 0
  %is_none = icmp eq ptr %object, @_Py_NoneStruct
  %no_array = or i1 %is_scalar, %is_none
  br i1 %no_array, label %accept, label %array

array:
  %element = extractvalue %Slot %row, 1
  %offset = extractvalue %Slot %row, 3
  %written = extractvalue %Slot %row, 4
  %place = getelementptr i64, ptr %words, i64 %offset
  %shape.place = getelementptr i64, ptr %place, i64 1
  %strides.place = getelementptr i64, ptr %shape.place, i64 %rank
  %fields = load %Array, ptr %object
  %shape = extractvalue %Array %fields, 3
  %strides = extractvalue %Array %fields, 4
  %start = load i64, ptr %place
  %start.after = add i64 %start, %element
  %is_pointer = extractvalue %Slot %row, 10
  br i1 %is_pointer, label %pointer, label %axis.loop

pointer:
  %count = load i64, ptr %strides.place
  %bytes = mul i64 %count, %element
  %end = add i64 %start, %bytes
  %none = icmp eq i64 %count, 0
  br i1 %none, label %accept, label %note

axis.loop:
  %axis = phi i64 [0, %array], [%axis.next, %measure]
  %low = phi i64 [%start, %array], [%low.next, %measure]
  %high = phi i64 [%start.after, %array], [%high.next, %measure]
  %empty = phi i1 [false, %array], [%empty.next, %measure]
  %misfit = phi i1 [false, %array], [%misfit.next, %measure]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %measure, label %measured

measure:
  %extent.at = getelementptr i64, ptr %shape, i64 %axis
  %extent = load i64, ptr %extent.at
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %due_extent.at = getelementptr i64, ptr %shape.place, i64 %axis
  %due_extent = load i64, ptr %due_extent.at
  %due_stride.at = getelementptr i64, ptr %strides.place, i64 %axis
  %due_stride = load i64, ptr %due_stride.at

  %steps = sub i64 %extent, 1
  %reach = mul i64 %steps, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %low.next = add i64 %low, %down
  %high.next = add i64 %high, %up
  %hollow = icmp eq i64 %extent, 0
  %empty.next = or i1 %empty, %hollow

  %other_stride = icmp ne i64 %stride, %due_stride
  %repeats = icmp eq i64 %stride, 0
  %overwrites_itself = and i1 %repeats, %written
  %bad_stride = or i1 %other_stride, %overwrites_itself
  %taken = icmp ne i64 %steps, 0
  %matters = and i1 %bad_stride, %taken
  %misfit.next = or i1 %misfit, %matters
  %axis.next = add i64 %axis, 1
  %same_extent = icmp eq i64 %extent, %due_extent
  br i1 %same_extent, label %axis.loop, label %refuse

measured:
  br i1 %empty, label %accept, label %note

note:
  %first = phi i64 [%start, %pointer], [%low, %measured]
  %last = phi i64 [%end, %pointer], [%high, %measured]
  %wrong = phi i1 [false, %pointer], [%misfit, %measured]
  %low.at = getelementptr %Held, ptr %held, i64 0, i32 2
  %high.at = getelementptr %Held, ptr %held, i64 0, i32 3
  store i64 %first, ptr %low.at
  store i64 %last, ptr %high.at
  br i1 %wrong, label %refuse, label %accept

accept:
  ret i1 true

refuse:
  ret i1 false
}

define internal i1 @overlaps_another(ptr %helds, i64 %count, i64 %own) nounwind {
entry:
  %own.at = getelementptr %Held, ptr %helds, i64 %own
  %own.held = load %Held, ptr %own.at
  %own.low = extractvalue %Held %own.held, 2
  %own.high = extractvalue %Held %own.held, 3
  br label %compare

compare:
  %other = phi i64 [0, %entry], [%other.next, %apart]
  %other.at = getelementptr %Held, ptr %helds, i64 %other
  %other.held = load %Held, ptr %other.at
  %other.low = extractvalue %Held %other.held, 2
  %other.high = extractvalue %Held %other.held, 3
  %starts_before = icmp ult i64 %other.low, %own.high
  %ends_after = icmp ugt i64 %other.high, %own.low
  %meets = and i1 %starts_before, %ends_after
  %distinct = icmp ne i64 %other, %own
  %overlaps = and i1 %meets, %distinct
  br i1 %overlaps, label %exit, label %apart

apart:
  %other.next = add i64 %other, 1
  %more = icmp ult i64 %other.next, %count
  br i1 %more, label %compare, label %exit

exit:
  ret i1 %overlaps
}
