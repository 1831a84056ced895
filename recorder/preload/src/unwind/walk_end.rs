//! The result that both walks share.

/// Why a walk stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WalkEnd {
    /// The rest of the stack is the outermost `kept` frames of the cached one.
    Joined { kept: usize },
    /// The last frame has no caller.
    Root,
    /// The last frame is real, but its code has no unwind information.
    NoRule,
    /// A rule led to memory that is no frame, so the frames must not be cached.
    Lost,
    /// The fast walk has met a frame that it cannot unwind.
    NeedsGeneralWalk,
    /// The stack is deeper than the cached stack's capacity.
    OutOfRoom,
}
