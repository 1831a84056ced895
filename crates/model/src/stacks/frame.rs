//! Functions, and the places in them that stacks are made of.

use serde::{Deserialize, Serialize};

/// The marker at the root of a stack whose outer frames are unknown.
pub const TRUNCATED: &str = "[truncated]";
/// The marker that stands for the stacks that pruning has merged.
pub const SMALLER_STACKS: &str = "[smaller stacks]";

/// The marker that stands for the leaks that the user's suppressions match.
pub const SUPPRESSED: &str = "[suppressed]";

/// Whose code a function is; it decides colour and folding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Own,
    Library,
    /// Allocators, standard libraries and start-up code.
    Runtime,
    Kernel,
    /// Not a function: [`TRUNCATED`] and the like.
    Marker,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Function {
    pub name: String,
    /// The module's file name, or empty.
    pub module: String,
    pub origin: Origin,
    /// Tells apart the functions of one module that have one name, as static ones in different files do.
    #[serde(default)]
    pub namesake: u32,
}

impl Function {
    pub fn marker(name: &str) -> Self {
        Self { name: name.into(), module: String::new(), origin: Origin::Marker, namesake: 0 }
    }
}

/// A place in a function. `function` and `file` are indexes, and `file` 0 and `line` 0 mean unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Frame {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

impl Frame {
    /// The line, unless it is unknown.
    pub fn known_line(self) -> Option<u32> {
        (self.line != 0).then_some(self.line)
    }
}
