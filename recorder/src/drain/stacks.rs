//! Interns stacks in a trie that all threads and processes share.

use memtrace_format::{Encoder, LocationId, ModuleId, StackId};
use rustc_hash::FxHashMap;

/// A frame's identity across processes: a raw address outside modules, or above all of those, a module and an offset.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameKey(u64);

const OFFSET_BITS: u32 = 36;
const FIRST_MODULE_KEY: u64 = 1 << 48;

impl FrameKey {
    pub const TRUNCATED: Self = Self(0);
}

/// Where a module lies in one process. The default stands for code outside any module.
#[derive(Clone, Copy, Default)]
pub struct Placement(u64);

impl Placement {
    #[inline(always)]
    pub fn key_of(self, address: u64) -> FrameKey {
        FrameKey(address.wrapping_add(self.0))
    }
}

#[derive(Clone, Copy)]
struct Child {
    frame: FrameKey,
    stack: StackId,
}

const NO_CHILD: Child = Child { frame: FrameKey(u64::MAX), stack: StackId(0) };

pub struct Stacks {
    /// By parent: its first two children, which is all that most have. Being dense, this stays in the cache.
    first_children: Vec<[Child; 2]>,
    other_children: FxHashMap<(StackId, FrameKey), StackId>,
    locations: FxHashMap<FrameKey, LocationId>,
    /// By module: its lowest address as its file numbers it.
    first_addresses: FxHashMap<ModuleId, u64>,
}

fn locate(first_addresses: &FxHashMap<ModuleId, u64>, frame: FrameKey) -> (ModuleId, u64) {
    let module = ModuleId((frame.0.saturating_sub(FIRST_MODULE_KEY) >> OFFSET_BITS) as u32);
    first_addresses
        .get(&module)
        .map_or((ModuleId(0), frame.0), |first| (module, first.wrapping_add(frame.0 % (1 << OFFSET_BITS))))
}

impl Stacks {
    pub fn new() -> Self {
        Self {
            first_children: vec![[NO_CHILD; 2]],
            other_children: FxHashMap::default(),
            locations: FxHashMap::from_iter([(FrameKey::TRUNCATED, LocationId(0))]),
            first_addresses: FxHashMap::default(),
        }
    }

    /// The addresses of all locations, by module.
    pub fn addresses(&self) -> FxHashMap<ModuleId, Vec<u64>> {
        let mut all = FxHashMap::<_, Vec<_>>::default();
        self.locations
            .keys()
            .map(|&frame| locate(&self.first_addresses, frame))
            .for_each(|(module, address)| all.entry(module).or_default().push(address));
        all
    }

    pub fn place(&mut self, module: ModuleId, start: u64, bias: u64) -> Placement {
        self.first_addresses.insert(module, start.wrapping_sub(bias));
        Placement((FIRST_MODULE_KEY + (u64::from(module.0) << OFFSET_BITS)).wrapping_sub(start))
    }

    #[inline(always)]
    pub fn child(&mut self, parent: StackId, frame: FrameKey, encoder: &mut Encoder) -> StackId {
        let [first, second] = self.first_children[parent.0 as usize];
        let candidate = if first.frame == frame { first } else { second };
        if candidate.frame == frame { candidate.stack } else { self.other_child(parent, frame, encoder) }
    }

    #[inline(never)]
    fn other_child(&mut self, parent: StackId, frame: FrameKey, encoder: &mut Encoder) -> StackId {
        let vacancy = self.first_children[parent.0 as usize].iter().position(|child| child.frame == NO_CHILD.frame);
        if vacancy.is_none()
            && let Some(&stack) = self.other_children.get(&(parent, frame))
        {
            return stack;
        }
        let location = *self.locations.entry(frame).or_insert_with(|| {
            let (module, address) = locate(&self.first_addresses, frame);
            encoder.define_location(module, address)
        });
        let stack = encoder.define_stack(parent, location);
        self.first_children.push([NO_CHILD; 2]);
        match vacancy {
            Some(index) => self.first_children[parent.0 as usize][index] = Child { frame, stack },
            None => _ = self.other_children.insert((parent, frame), stack),
        }
        stack
    }
}
