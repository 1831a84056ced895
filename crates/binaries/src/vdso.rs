//! The vdso: code that the kernel maps into every process, and that has no file.

/// Its path in `/proc/PID/maps` and in perf's records.
pub const VDSO: &str = "[vdso]";

/// The ELF image that this kernel maps into every 64-bit process. It is empty if there is none.
pub fn own_vdso() -> &'static [u8] {
    // SAFETY: the kernel maps the whole file, which ends with its section headers, for the life of the process.
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    unsafe {
        if let Some(header) = (libc::getauxval(libc::AT_SYSINFO_EHDR) as *const libc::Elf64_Ehdr).as_ref() {
            let length = header.e_shoff as usize + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
            return std::slice::from_raw_parts(std::ptr::from_ref(header).cast(), length);
        }
    }
    &[]
}
