//! The names of roots and of kinds of block, which all snapshots of a trace share.

use indexmap::IndexSet;
use memtrace_format::{AreaKind, PYTHON_MODULE, SnapshotList};
use memtrace_model::stacks::{Function, Origin};
use memtrace_model::units::bytes;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::rows::Kind;
use crate::error::Result;
use crate::profile::{ModuleId, Profile, classify};
use crate::raw_snapshots::{ListFile, RawArea, RawSnapshot};
use crate::symbolize::{DataNames, SymbolSource, WantedData, name_data};

/// Larger blocks are named by the next power of two, since arrays come in all sizes.
const MAX_EXACT_SIZE: u64 = 1024;

/// The index of the area that has the address.
#[inline]
pub fn area_at(areas: &[RawArea], address: u64) -> Option<usize> {
    let index = areas.partition_point(|found| found.area.range.end <= address);
    (areas.get(index)?.area.range.start <= address).then_some(index)
}

pub struct Names<'a> {
    profile: &'a Profile,
    list: IndexSet<Function, FxBuildHasher>,
    data: FxHashMap<ModuleId, DataNames>,
    by_function: FxHashMap<u32, u32>,
    by_size: FxHashMap<u64, u32>,
    by_vtable: FxHashMap<(ModuleId, u64, bool), Option<u32>>,
}

impl<'a> Names<'a> {
    /// Reads each module's files once, for the addresses of all snapshots.
    pub fn look_up(
        profile: &'a Profile,
        snapshots: &[RawSnapshot],
        lists: &mut ListFile,
        files: &mut dyn SymbolSource,
    ) -> Result<Self> {
        let mut wanted = FxHashMap::<ModuleId, WantedData>::default();
        for snapshot in snapshots {
            let in_module = |address: u64| {
                let area = &snapshot.areas[area_at(&snapshot.areas, address)?].area;
                (area.module != ModuleId(0)).then(|| (area.kind, area.module, address.wrapping_sub(area.base)))
            };
            lists.for_each_pair(snapshot, SnapshotList::Pointers, |place, target| {
                match (in_module(place), in_module(target)) {
                    (_, Some((AreaKind::Module, id, address))) => wanted.entry(id).or_default().vtables.insert(address),
                    (Some((AreaKind::Module, id, address)), _) => wanted.entry(id).or_default().globals.insert(address),
                    (Some((AreaKind::ThreadLocals, id, offset)), _) => {
                        wanted.entry(id).or_default().thread_locals.insert(offset)
                    }
                    _ => false,
                };
            })?;
        }
        let name_module = |(id, wanted): (ModuleId, WantedData)| {
            let module = &profile.code.modules[id.0 as usize];
            let is_runtime = classify("", None, module) == Origin::Runtime;
            (id, name_data(&files.find(module).files, &wanted, !is_runtime))
        };
        let data = wanted.into_iter().map(name_module).collect();
        let (list, by_function, by_size, by_vtable) = Default::default();
        Ok(Self { profile, list, data, by_function, by_size, by_vtable })
    }

    pub fn data_of(&self, module: ModuleId) -> Option<&DataNames> {
        self.data.get(&module)
    }

    pub fn text(&self, name: u32) -> &str {
        &self.list[name as usize].name
    }

    fn intern(&mut self, function: Function) -> u32 {
        self.list.insert_full(function).0 as u32
    }

    pub fn marker(&mut self, name: &str) -> u32 {
        self.intern(Function::marker(name))
    }

    pub fn python_type(&mut self, name: &str) -> u32 {
        self.intern(Function { name: name.into(), module: PYTHON_MODULE.into(), origin: Origin::Own, namesake: 0 })
    }

    /// A variable or a type.
    pub fn in_module(&mut self, name: &str, module: ModuleId) -> u32 {
        let module = &self.profile.code.modules[module.0 as usize];
        self.intern(Function {
            name: name.into(),
            module: module.name(),
            origin: classify(name, None, module),
            namesake: 0,
        })
    }

    pub fn function(&mut self, function: u32) -> u32 {
        if let Some(&name) = self.by_function.get(&function) {
            return name;
        }
        let name = self.intern(self.profile.code.functions[function as usize].clone());
        *self.by_function.entry(function).or_insert(name)
    }

    /// The type that the vtable at this address is for: a C++ class, or else the type behind a Rust trait object.
    pub fn type_of(&mut self, module: ModuleId, address: u64, is_class: bool) -> Option<u32> {
        if let Some(&name) = self.by_vtable.get(&(module, address, is_class)) {
            return name;
        }
        let data = self.data.get(&module)?;
        let text = if is_class { &data.classes } else { &data.trait_objects }.get(&address).cloned();
        let name = text.map(|text| self.in_module(&text, module));
        *self.by_vtable.entry((module, address, is_class)).or_insert(name)
    }

    /// For a block without a type: the function that allocated it, or else its size.
    #[inline]
    pub fn untyped(&mut self, site: Option<u32>, size: u64) -> Kind {
        let attribution = site.and_then(|site| self.profile.attributions.get(site as usize));
        let name = match attribution.map(|attribution| attribution.frame.function) {
            Some(function @ 1..) => self.function(function),
            _ => self.sized(size),
        };
        Kind { name, is_type: false }
    }

    fn sized(&mut self, size: u64) -> u32 {
        let class = if size <= MAX_EXACT_SIZE { size } else { size.next_power_of_two() };
        if let Some(&name) = self.by_size.get(&class) {
            return name;
        }
        let bound = if size <= MAX_EXACT_SIZE { "" } else { "up to " };
        let name = self.marker(&format!("[blocks of {bound}{}]", bytes(class)));
        *self.by_size.entry(class).or_insert(name)
    }

    pub fn into_list(self) -> Vec<Function> {
        self.list.into_iter().collect()
    }
}
