//! How a patched function reaches its handler, and where it goes on afterwards.

use super::call_site::CallSite;

/// Where the thread goes on once its handler has returned.
#[repr(transparent)]
pub struct Continuation(u64);

impl Continuation {
    pub const RETURN: Self = Self(0);

    /// It gets the stack as the caller has left it, so this suits any arguments.
    pub fn jump_to(function: u64) -> Self {
        Self(function)
    }
}

/// `T` is the value that starts with the entry code, and is each handler's last argument.
pub enum Route<Registers, T> {
    /// Through a `stub!` or an `exit_stub!`.
    Conventional(unsafe extern "C" fn()),
    KeepingRegisters(unsafe extern "C" fn(&mut Registers, &CallSite, &T) -> Continuation),
}
