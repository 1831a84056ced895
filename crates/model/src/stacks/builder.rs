use rustc_hash::FxHashMap;

use super::{Frame, Function, Node, Origin, Stacks};

/// Builds [`Stacks`] in which no function, file, frame or stack occurs twice.
pub struct StacksBuilder {
    stacks: Stacks,
    functions: FxHashMap<Function, u32>,
    files: FxHashMap<String, u32>,
    frames: FxHashMap<Frame, u32>,
    /// By node: its newest listed child, and its next listed sibling. Those lie close by, where a hash would miss the
    /// cache.
    links: Vec<[u32; 2]>,
    /// The children that came after their parent's list was full.
    nodes: FxHashMap<(u32, u32), u32>,
}

impl Default for StacksBuilder {
    fn default() -> Self {
        let stacks = Stacks { files: vec![String::new()], nodes: vec![Node::default()], ..Stacks::default() };
        let (functions, files, frames, nodes) = Default::default();
        Self { stacks, functions, files, frames, links: vec![[0; 2]], nodes }
    }
}

/// The index of `item` in `list`, to which it is added if new.
fn intern<T, Q>(list: &mut Vec<T>, indexes: &mut FxHashMap<T, u32>, item: &Q) -> u32
where
    T: std::borrow::Borrow<Q> + std::hash::Hash + Eq,
    Q: ToOwned<Owned = T> + std::hash::Hash + Eq + ?Sized,
{
    indexes.get(item).copied().unwrap_or_else(|| {
        indexes.insert(item.to_owned(), list.len() as u32);
        list.push(item.to_owned());
        list.len() as u32 - 1
    })
}

impl StacksBuilder {
    pub fn frame(&mut self, function: &Function, file: Option<&str>, line: u32) -> u32 {
        let function = intern(&mut self.stacks.functions, &mut self.functions, function);
        let file = file.map_or(0, |file| intern(&mut self.stacks.files, &mut self.files, file));
        intern(&mut self.stacks.frames, &mut self.frames, &Frame { function, file, line })
    }

    /// A frame that is no function.
    pub fn marker(&mut self, name: &str) -> u32 {
        self.frame(&Function { name: name.into(), module: String::new(), origin: Origin::Marker }, None, 0)
    }

    pub fn marker_under(&mut self, parent: u32, name: &str) -> u32 {
        let frame = self.marker(name);
        self.child(parent, frame)
    }

    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        const MAX_LISTED: usize = 6;
        let (first, new) = (self.links[parent as usize][0], self.stacks.nodes.len() as u32);
        let (mut child, mut listed) = (first, 0);
        while child != 0 {
            if self.stacks.nodes[child as usize].frame == frame {
                return child;
            }
            (child, listed) = (self.links[child as usize][1], listed + 1);
        }
        if listed < MAX_LISTED {
            self.links[parent as usize][0] = new;
        } else if *self.nodes.entry((parent, frame)).or_insert(new) != new {
            return self.nodes[&(parent, frame)];
        }
        self.links.push([0, first]);
        self.stacks.nodes.push(Node { parent, frame, value: 0 });
        new
    }

    pub fn add(&mut self, node: u32, value: i64) {
        let sum = &mut self.stacks.nodes[node as usize].value;
        *sum = sum.saturating_add(value);
    }

    pub fn finish(self) -> Stacks {
        self.stacks
    }
}
