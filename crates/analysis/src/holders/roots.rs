//! The roots of a snapshot as a tree of names, such as a global and its fields, or a thread and its frames.

use memtrace_format::{Area, AreaKind};
use memtrace_model::snapshot::{MAPPING, STACK, THREAD_LOCAL};
use memtrace_model::stacks::Origin;
use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::names::Names;
use crate::profile::{Code, ModuleId};
use crate::raw_snapshots::RawArea;

/// Without symbols, pointers this close to one another are taken for one variable, as the ends of a list are.
const MAX_UNNAMED_GAP: u64 = 16;
/// Each kind claims what the earlier ones do not reach.
const TIERS: [AreaKind; 4] = [AreaKind::Module, AreaKind::ThreadLocals, AreaKind::Stack, AreaKind::Mapping];

struct Root {
    name: u32,
    /// Other roots and blocks.
    targets: Vec<u32>,
}

pub struct Roots<'a> {
    code: &'a Code,
    areas: &'a [RawArea],
    /// The roots follow the blocks in the graph.
    first_node: u32,
    list: Vec<Root>,
    /// By parent and name.
    nodes: FxHashMap<(Option<u32>, u32), u32>,
    /// By area, for those whose pointers all have one root.
    by_area: FxHashMap<usize, u32>,
    tiers: [Vec<u32>; TIERS.len()],
    /// The last place without a symbol, and its name.
    last_unnamed: Option<(u64, u32)>,
}

impl<'a> Roots<'a> {
    pub fn new(code: &'a Code, areas: &'a [RawArea], first_node: u32) -> Self {
        let (list, nodes, by_area, tiers) = Default::default();
        Self { code, areas, first_node, list, nodes, by_area, tiers, last_unnamed: None }
    }

    /// Places must come in order of address.
    pub fn add_pointer(&mut self, area: usize, place: u64, block: u32, names: &mut Names) {
        let node = self.by_area.get(&area).copied().unwrap_or_else(|| self.node_for(area, place, names));
        self.list[(node - self.first_node) as usize].targets.push(block);
    }

    fn node_for(&mut self, index: usize, place: u64, names: &mut Names) -> u32 {
        let Area { kind, module, base, ref thread_name, .. } = self.areas[index].area;
        let address = place.wrapping_sub(base);
        let thread = || format!("[thread {}]", String::from_utf8_lossy(thread_name));
        let path = match kind {
            AreaKind::Module => self.global(module, address, place, names),
            AreaKind::ThreadLocals => {
                let variable = names.data_of(module).and_then(|data| data.thread_locals.get(&address)).cloned();
                let detail = match variable {
                    Some(variable) => names.in_module(&variable, module),
                    None => names.marker(&thread()),
                };
                vec![names.marker(THREAD_LOCAL), detail]
            }
            AreaKind::Stack => {
                let function = self.function_of_frame(index).map(|function| names.function(function));
                [names.marker(STACK), names.marker(&thread())].into_iter().chain(function).collect()
            }
            AreaKind::Mapping => vec![names.marker(MAPPING)],
        };
        let node = path.into_iter().fold(None, |parent, name| Some(self.child(parent, name, kind))).unwrap_or_default();
        if matches!(kind, AreaKind::Stack | AreaKind::Mapping) {
            self.by_area.insert(index, node);
        }
        node
    }

    fn global(&mut self, module: ModuleId, address: u64, place: u64, names: &mut Names) -> Vec<u32> {
        let data = names.data_of(module);
        if let Some(variable) = data.and_then(|data| data.globals.get(&address)).cloned() {
            let field = data.and_then(|data| data.fields.get(&address)).map(|field| format!("{variable}{field}"));
            return [&*variable]
                .into_iter()
                .chain(field.as_deref())
                .map(|name| names.in_module(name, module))
                .collect();
        }
        let name = match self.last_unnamed {
            Some((last, name)) if place.wrapping_sub(last) <= MAX_UNNAMED_GAP => name,
            _ => names.in_module(&format!("{}+{address:#x}", self.code.modules[module.0 as usize].name()), module),
        };
        self.last_unnamed = Some((place, name));
        vec![name]
    }

    /// The runtime's frames keep their callers' registers, so their pointers go to the first other function.
    fn function_of_frame(&self, index: usize) -> Option<u32> {
        let is_next_frame = |pair: &&[RawArea]| pair[0].area.range.end == pair[1].area.range.start;
        let callers = self.areas[index..].windows(2).take_while(is_next_frame).map(|pair| &pair[1]);
        let locations = [&self.areas[index]].into_iter().chain(callers).map_while(|frame| frame.location);
        let mut frames = locations.flat_map(|location| &self.code.locations[location.0 as usize].frames);
        frames.find(|frame| self.code.function_of(frame).origin != Origin::Runtime).map(|frame| frame.function)
    }

    fn child(&mut self, parent: Option<u32>, name: u32, kind: AreaKind) -> u32 {
        *self.nodes.entry((parent, name)).or_insert_with(|| {
            let node = self.first_node + self.list.len() as u32;
            self.list.push(Root { name, targets: Vec::new() });
            match parent {
                Some(parent) => self.list[(parent - self.first_node) as usize].targets.push(node),
                None => self.tiers[TIERS.iter().position(|&tier| tier == kind).unwrap_or(0)].push(node),
            }
            node
        })
    }

    /// Adds the roots to a graph that has all blocks. Returns their names, and the topmost ones by tier.
    pub fn finish(self, graph: &mut Graph) -> (Vec<u32>, Vec<Vec<u32>>) {
        let mut names = Vec::new();
        for Root { name, targets } in self.list {
            graph.push_node(targets);
            names.push(name);
        }
        (names, self.tiers.into())
    }
}
