; What exported code asks of macOS.

declare i64 @sysconf(i32)
declare i32 @dladdr(ptr, ptr)
declare ptr @dlopen(ptr, i32)

define internal i64 @usable_cores() nounwind {
  %online = tail call i64 @sysconf(i32 58)  ; _SC_NPROCESSORS_ONLN
  ret i64 %online
}

; The threads never end, so their code must outlast a dlclose. The linker has no flag for that.
define internal void @stay_loaded() nounwind {
  %info = alloca [4 x ptr]  ; a Dl_info, which starts with the library's path
  %found = call i32 @dladdr(ptr @stay_loaded, ptr %info)
  %known = icmp ne i32 %found, 0
  br i1 %known, label %hold, label %exit

hold:
  %path = load ptr, ptr %info
  call ptr @dlopen(ptr %path, i32 u0x95)  ; RTLD_NODELETE | RTLD_NOLOAD | RTLD_LOCAL | RTLD_LAZY
  br label %exit

exit:
  ret void
}
