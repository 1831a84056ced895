//! A library that is loaded late comes last in every lookup, so it has to put its exports in place itself.

use core::sync::atomic::Ordering::Relaxed;

use super::{Next, allocators, heap, mappings, names};
use crate::loader::Library;

/// Pairs of a definition and our stand-in for it. Programs that the process starts are left alone.
fn exports(own: Library) -> impl Iterator<Item = (&'static Next, u64)> + Clone {
    let all =
        [heap::ALL, mappings::ALL, names::ALL].into_iter().flatten().filter(|next| next.address.load(Relaxed) != 0);
    all.filter_map(move |&next| Some((next, own.function(next.name)?)))
}

/// False if blocks will be missed.
pub fn install(own: Library) -> bool {
    let mut is_whole = true;
    for (next, hook) in exports(own) {
        let mut definers = own.others().filter(|it| it.function(next.name) == Some(next.address.load(Relaxed)));
        is_whole &= definers.next().is_some_and(|library| library.redefine(next.name, hook));
    }
    let hook_for = |address: u64| {
        let mut all = [heap::ALL, mappings::ALL, names::ALL].into_iter().flatten();
        own.function(all.find(|next| address != 0 && next.address.load(Relaxed) == address)?.name)
    };
    own.others().for_each(|library| is_whole &= library.rebind(hook_for));
    allocators::redirect(own) && is_whole
}

pub fn remove(own: Library) {
    allocators::restore(own);
    restore(own, exports(own));
}

pub(super) fn restore(own: Library, pairs: impl Iterator<Item = (&'static Next, u64)> + Clone) {
    for (next, hook) in pairs.clone() {
        let definers = own.others().filter(|library| library.function(next.name) == Some(hook));
        definers.for_each(|library| _ = library.redefine(next.name, next.address.load(Relaxed)));
    }
    let ours = own.extent();
    let original = |address: u64| {
        ours.contains(&address).then_some(())?;
        pairs.clone().find(|(_, hook)| *hook == address).map(|(next, _)| next.address.load(Relaxed))
    };
    own.others().for_each(|library| _ = library.rebind(original));
}
