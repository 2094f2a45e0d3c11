; A call whose only guards are tests of identity goes to its kernel without a frame of Python's.
; `self` is a tuple that starts with a Shortcut, as bytes, and keeps alive all that it points to.

%Identity = type {
  ptr,  ; 0 a dict, or null for the type of an argument
  ptr,  ; 1 the key, or the argument's place
  ptr   ; 2 the object due
}

%Shortcut = type {
  ptr,             ; 0 the kernel's entry
  ptr,             ; 1 the function for all other calls
  ptr,             ; 2 the errors after which that is called too
  ptr,             ; 3 a context variable
  ptr,             ; 4 a list of the value due of it
  i64,             ; 5 arguments
  i64,             ; 6 identities
  [0 x %Identity]  ; 7
}

@einloom_shortcut = global {ptr, ptr, i32, ptr} {ptr @name, ptr @cut_short, i32 $METH_KEYWORDS, ptr null}

declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare i32 @PyErr_ExceptionMatches(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)

define internal ptr @cut_short(ptr %self, ptr %args, i64 %count, ptr %keywords) nounwind {
entry:
  %setting.at = alloca ptr
  call void @Py_IncRef(ptr %self)  ; the caller may drop this function during the call
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyBytes_AsString(ptr %bytes)
  %header = load %Shortcut, ptr %table
  %arguments = extractvalue %Shortcut %header, 5
  %counted = icmp eq i64 %count, %arguments
  %positional = icmp eq ptr %keywords, null
  %plain = and i1 %counted, %positional
  br i1 %plain, label %context, label %general

context:
  %variable = extractvalue %Shortcut %header, 3
  %list = extractvalue %Shortcut %header, 4
  store ptr null, ptr %setting.at
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %setting.at)
  %setting = load ptr, ptr %setting.at
  %usual = call ptr @PyList_GetItem(ptr %list, i64 0)
  %is_usual = icmp eq ptr %setting, %usual
  call void @Py_DecRef(ptr %setting)
  br i1 %is_usual, label %loop, label %general

loop:
  %i = phi i64 [0, %context], [%i.next, %compare]
  %identities = extractvalue %Shortcut %header, 6
  %more = icmp ult i64 %i, %identities
  br i1 %more, label %fetch, label %run

fetch:
  %row.at = getelementptr %Shortcut, ptr %table, i64 0, i32 7, i64 %i
  %row = load %Identity, ptr %row.at
  %dict = extractvalue %Identity %row, 0
  %key = extractvalue %Identity %row, 1
  %is_type = icmp eq ptr %dict, null
  br i1 %is_type, label %of_argument, label %of_dict

of_argument:
  %place = ptrtoint ptr %key to i64
  %arg.at = getelementptr ptr, ptr %args, i64 %place
  %arg = load ptr, ptr %arg.at
  %type.at = getelementptr %Object, ptr %arg, i64 0, i32 1
  %type = load ptr, ptr %type.at
  br label %compare

of_dict:
  %item = call ptr @PyDict_GetItem(ptr %dict, ptr %key)
  br label %compare

compare:
  %found = phi ptr [%type, %of_argument], [%item, %of_dict]
  %due = extractvalue %Identity %row, 2
  %same = icmp eq ptr %found, %due
  %i.next = add i64 %i, 1
  br i1 %same, label %loop, label %general

run:
  %kernel = extractvalue %Shortcut %header, 0
  %result = call ptr @PyObject_Vectorcall(ptr %kernel, ptr %args, i64 %count, ptr null)
  %failed = icmp eq ptr %result, null
  br i1 %failed, label %judge, label %returned

returned:
  %misfit = icmp eq ptr %result, @_Py_NotImplementedStruct
  br i1 %misfit, label %forget, label %exit

judge:
  %errors = extractvalue %Shortcut %header, 2
  %verdict = call i32 @PyErr_ExceptionMatches(ptr %errors)
  %is_final = icmp eq i32 %verdict, 0
  br i1 %is_final, label %exit, label %forget

forget:
  call void @Py_DecRef(ptr %result)
  call void @PyErr_Clear()
  br label %general

general:
  %function = extractvalue %Shortcut %header, 1
  %other = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 %count, ptr %keywords)
  br label %exit

exit:
  %answer = phi ptr [%result, %returned], [null, %judge], [%other, %general]
  call void @Py_DecRef(ptr %self)
  ret ptr %answer
}
