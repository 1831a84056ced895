//! The modules, locations and stacks that a stream has defined.

use rustc_hash::FxHashMap;

use crate::ids::{LocationId, ModuleId, StackId};
use crate::record::Record;

#[derive(Clone, Default)]
pub struct Module {
    pub path: Vec<u8>,
    pub id: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub parent: StackId,
    pub location: LocationId,
}

/// Each table is indexed by id, and its row 0 stands for none.
pub struct Code {
    pub modules: Vec<Module>,
    pub locations: Vec<(ModuleId, u64)>,
    /// The records that name locations without a file.
    pub names: FxHashMap<(ModuleId, u64), Record>,
    /// First the stacks that the last [`Self::forget_stacks`] kept, and then those that the stream has defined since.
    pub stacks: Vec<Stack>,
    kept_stacks: u32,
}

impl Default for Code {
    fn default() -> Self {
        Self {
            modules: vec![Module::default()],
            locations: vec![Default::default()],
            names: FxHashMap::default(),
            stacks: vec![Stack::default()],
            kept_stacks: 0,
        }
    }
}

impl Code {
    /// The row of a stack that the stream has this id for.
    pub fn stack(&self, in_stream: StackId) -> StackId {
        if in_stream.0 == 0 { in_stream } else { StackId(in_stream.0 + self.kept_stacks) }
    }

    /// Drops all stacks but those of `used`, and gives those their new rows.
    pub fn forget_stacks(&mut self, mut used: Vec<&mut StackId>) {
        let mut is_kept = vec![false; self.stacks.len()];
        for stack in &used {
            is_kept[stack.0 as usize] = true;
        }
        for (id, stack) in self.stacks.iter().enumerate().rev() {
            is_kept[stack.parent.0 as usize] |= is_kept[id];
        }
        let mut new_ids = vec![StackId(0); is_kept.len()];
        let mut kept = vec![Stack::default()];
        for (id, stack) in self.stacks.iter().enumerate().skip(1).filter(|(id, _)| is_kept[*id]) {
            new_ids[id] = StackId(kept.len() as u32);
            kept.push(Stack { parent: new_ids[stack.parent.0 as usize], ..*stack });
        }
        for stack in &mut used {
            **stack = new_ids[stack.0 as usize];
        }
        self.kept_stacks = kept.len() as u32 - 1;
        self.stacks = kept;
    }
}
