; The way in from Python: one METH_FASTCALL function that serves every kernel. Its `self` is a tuple
; that starts with a Signature, as bytes, and a function that raises the exception for a status.

%Host = type {
  ptr,  ; 0 allocate
  ptr,  ; 1 the Slots of the results
  ptr,  ; 2 the Helds of the results
  ptr   ; 3 the thread's state while the GIL is released, and otherwise null
}

@name = private constant [5 x i8] c"call\00"
@one_int = private constant [2 x i8] c"i\00"
@einloom_method = global {ptr, ptr, i32, ptr} {ptr @name, ptr @enter, i32 $METH_FASTCALL, ptr null}

@_Py_NotImplementedStruct = external global %Object

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyTuple_New(i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Return(ptr)

define internal ptr @enter(ptr %self, ptr %args, i64 %count) nounwind {
  %host = alloca %Host
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %signature = call ptr @PyBytes_AsString(ptr %bytes)
  %header = load %Signature, ptr %signature
  %launch = extractvalue %Signature %header, 1
  %params = extractvalue %Signature %header, 2
  %slots = extractvalue %Signature %header, 3
  %size = extractvalue %Signature %header, 4
  %brief = extractvalue %Signature %header, 5
  %words = alloca i64, i64 %size
  %helds = alloca %Held, i64 %slots
  %fits = call i1 @bind(ptr %signature, ptr %args, i64 %count, ptr %words, ptr %helds)
  br i1 %fits, label %prepare, label %refuse

refuse:
  call void @Py_IncRef(ptr @_Py_NotImplementedStruct)
  ret ptr @_Py_NotImplementedStruct

prepare:
  %results = sub i64 %slots, %params
  %result_slots = getelementptr %Signature, ptr %signature, i64 0, i32 6, i64 %params
  %result_helds = getelementptr %Held, ptr %helds, i64 %params
  %ready = call i1 @make_results(ptr %result_slots, ptr %result_helds, i64 %results, ptr %words)
  br i1 %ready, label %start, label %discard.loop

start:
  br i1 %brief, label %run, label %release

release:
  %saved = call ptr @PyEval_SaveThread()
  br label %run

run:
  %thread = phi ptr [null, %start], [%saved, %release]
  %host.1 = insertvalue %Host {ptr @allocate, ptr null, ptr null, ptr null}, ptr %result_slots, 1
  %host.2 = insertvalue %Host %host.1, ptr %result_helds, 2
  %host.3 = insertvalue %Host %host.2, ptr %thread, 3
  store %Host %host.3, ptr %host
  %status = call i32 %launch(ptr %host, ptr %words)
  br i1 %brief, label %finish, label %reacquire

reacquire:
  call void @PyEval_RestoreThread(ptr %thread)
  br label %finish

finish:
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %succeed, label %discard.loop

succeed:
  %answer = call ptr @deliver_all(ptr %result_helds, i64 %results)
  ret ptr %answer

discard.loop:
  %failure = phi i32 [$OUT_OF_MEMORY, %prepare], [%status, %finish], [%failure, %discard]
  %i = phi i64 [0, %prepare], [0, %finish], [%i.next, %discard]
  %more = icmp ult i64 %i, %results
  br i1 %more, label %discard, label %fail

discard:
  %made.at = getelementptr %Held, ptr %result_helds, i64 %i, i32 1
  %made = load ptr, ptr %made.at
  call void @Py_DecRef(ptr %made)
  %i.next = add i64 %i, 1
  br label %discard.loop

fail:
  %pending = call ptr @PyErr_Occurred()
  %interrupted = icmp ne ptr %pending, null
  br i1 %interrupted, label %pass_on, label %raise

pass_on:
  ret ptr null

raise:
  %raiser = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %raised = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %raiser, ptr @one_int, i32 %failure)
  ret ptr %raised
}

; Makes each result that neither the caller gave nor the kernel will ask for.
define internal i1 @make_results(ptr %slots, ptr %helds, i64 %count, ptr %words) nounwind {
entry:
  br label %loop

loop:
  %i = phi i64 [0, %entry], [%i.next, %consider], [%i.next, %make]
  %done = icmp eq i64 %i, %count
  br i1 %done, label %exit, label %consider

consider:
  %slot = getelementptr %Slot, ptr %slots, i64 %i
  %held = getelementptr %Held, ptr %helds, i64 %i
  %row = load %Slot, ptr %slot
  %late = extractvalue %Slot %row, 5
  %object = load ptr, ptr %held
  %given = icmp ne ptr %object, @_Py_NoneStruct
  %skip = or i1 %late, %given
  %i.next = add i64 %i, 1
  br i1 %skip, label %loop, label %make

make:
  %rank = extractvalue %Slot %row, 2
  %offset = extractvalue %Slot %row, 3
  %place = getelementptr i64, ptr %words, i64 %offset
  %shape = getelementptr i64, ptr %place, i64 1
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %data = call ptr @make_array(ptr %slot, ptr %held, ptr %shape, ptr %strides)
  store ptr %data, ptr %place
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %exit, label %loop

exit:
  ret i1 %done
}

; Gives a slot a new array, and returns its data, or null. It needs the GIL.
define internal ptr @make_array(ptr %slot, ptr %held, ptr %shape, ptr %strides) nounwind {
entry:
  %row = load %Slot, ptr %slot
  %dtype = extractvalue %Slot %row, 0
  %element = extractvalue %Slot %row, 1
  %rank = extractvalue %Slot %row, 2
  br label %measure

measure:
  %axis = phi i64 [0, %entry], [%axis.next, %multiply]
  %bytes = phi i64 [%element, %entry], [%product, %multiply]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %multiply, label %weigh

multiply:
  %extent.at = getelementptr i64, ptr %shape, i64 %axis
  %extent = load i64, ptr %extent.at
  %product = mul i64 %bytes, %extent
  %axis.next = add i64 %axis, 1
  br label %measure

weigh:
  %large = icmp uge i64 %bytes, $RECYCLED_BYTES
  br i1 %large, label %switch, label %make

switch:
  %switched = call i1 @use_our_allocator()
  br label %make

make:
  %restores = phi i1 [false, %weigh], [%switched, %switch]
  %rank.int = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)  ; the array takes this reference
  %array = call ptr @PyArray_NewFromDescr(
      ptr @PyArray_Type, ptr %dtype, i32 %rank.int, ptr %shape, ptr %strides,
      ptr null, i32 0, ptr null)
  %made.at = getelementptr %Held, ptr %held, i64 0, i32 1
  store ptr %array, ptr %made.at
  br i1 %restores, label %restore, label %look

restore:
  call void @PyErr_Clear()
  call void @set_allocator(ptr @PyDataMem_DefaultHandler)
  br label %look

look:
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %fail, label %succeed

succeed:
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %data.at
  ret ptr %data

fail:
  call void @PyErr_Clear()
  ret ptr null
}

; A kernel's way to make a result, given its shape and then its strides. It never counts as brief.
define internal ptr @allocate(ptr %host, i64 %result, ptr %shape) nounwind {
  %fields = load %Host, ptr %host
  %slots = extractvalue %Host %fields, 1
  %helds = extractvalue %Host %fields, 2
  %thread = extractvalue %Host %fields, 3
  %slot = getelementptr %Slot, ptr %slots, i64 %result
  %held = getelementptr %Held, ptr %helds, i64 %result
  call void @PyEval_RestoreThread(ptr %thread)
  %earlier.at = getelementptr %Held, ptr %held, i64 0, i32 1
  %earlier = load ptr, ptr %earlier.at
  call void @Py_DecRef(ptr %earlier)
  %row = load %Slot, ptr %slot
  %rank = extractvalue %Slot %row, 2
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %data = call ptr @make_array(ptr %slot, ptr %held, ptr %shape, ptr %strides)
  call ptr @PyEval_SaveThread()
  ret ptr %data
}

; The one result, or a tuple of any other number of them.
define internal ptr @deliver_all(ptr %helds, i64 %count) nounwind {
  %single = icmp eq i64 %count, 1
  br i1 %single, label %one, label %many

one:
  %only = tail call ptr @deliver(ptr %helds)
  ret ptr %only

many:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %failed = icmp eq ptr %tuple, null
  br i1 %failed, label %exit, label %loop

loop:
  %i = phi i64 [0, %many], [%i.next, %add]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %add, label %exit

add:
  %held = getelementptr %Held, ptr %helds, i64 %i
  %result = call ptr @deliver(ptr %held)
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %i, ptr %result)
  %i.next = add i64 %i, 1
  br label %loop

exit:
  ret ptr %tuple
}

; A reference to the array that the caller gave, or else to the new one, as a scalar if of rank 0.
define internal ptr @deliver(ptr %held) nounwind {
  %made.at = getelementptr %Held, ptr %held, i64 0, i32 1
  %made = load ptr, ptr %made.at
  %is_new = icmp ne ptr %made, null
  br i1 %is_new, label %new, label %given

new:
  %result = tail call ptr @PyArray_Return(ptr %made)
  ret ptr %result

given:
  %object = load ptr, ptr %held
  call void @Py_IncRef(ptr %object)
  ret ptr %object
}
