use memtrace_shm::FrameWord;

use super::rule::Step;
use super::trail::{Frame, FreshFrame, Guard};
use super::{CallSite, End, Unwinder, memory};
use crate::process::IMAGE;
use crate::ring::Writer;

impl Unwinder {
    /// Collects fresh frames from `site` outwards, until one is still on the previous stack.
    #[inline(always)]
    pub(super) fn walk_fast(&mut self, site: CallSite, ring: &mut Writer) -> End {
        // SAFETY: the stub pushed `rbp` under the return address.
        let [mut bp, mut return_address] = unsafe { *site.0 };
        let mut bp_place = site.0 as u64;
        let mut sp = bp_place + 16;
        self.memory.begin_at(bp_place);
        self.trail.begin_walk();
        let (mut candidates, mut retry_from) = (self.trail.frames().len(), 0);

        loop {
            let known = &self.trail.frames()[..candidates];
            candidates -= known.iter().rev().take_while(|frame| frame.sp < sp).count();
            let is_same = |frame: &Frame| frame.sp == sp && frame.return_address == return_address;
            if known.get(candidates.wrapping_sub(1)).is_some_and(is_same) && sp >= retry_from {
                match self.trail.verify(candidates, bp, bp_place) {
                    Ok(()) => return End::Joined(candidates),
                    Err(changed) => retry_from = changed,
                }
            }

            let rule = match IMAGE.rules.get(return_address) {
                Some(rule) => rule,
                None if !memory::may_be_code(return_address) => return End::Lost,
                None => IMAGE.rules.find_or_derive(return_address, &mut self.context, ring),
            };
            let word = FrameWord::new(rule.slot(), return_address.wrapping_sub(1));
            if !self.trail.push(FreshFrame { frame: Frame { sp, return_address }, word }, candidates) {
                return End::OutOfRoom;
            }

            let mut saved_bp = None;
            let caller_sp = match rule.step() {
                Step::FromSp => sp.wrapping_add_signed(rule.offset()),
                step @ (Step::FromBp | Step::Realigned) => {
                    // SAFETY: the first guard of this frame.
                    unsafe { self.trail.push_guard(Guard { frame_sp: sp, place: bp_place, value: bp }) };
                    let place = bp.wrapping_add_signed(rule.offset());
                    if step == Step::FromBp {
                        place
                    } else {
                        let Some(value) = self.memory.read(place, sp).filter(|_| place >= sp) else { return End::Lost };
                        // SAFETY: the second guard of this frame.
                        unsafe { self.trail.push_guard(Guard { frame_sp: sp, place, value }) };
                        saved_bp = Some(bp);
                        value
                    }
                }
                Step::Root => return End::Root,
                Step::None if self.memory.is_own(sp - 8) => return End::NoRule,
                Step::None => return End::Lost,
                Step::General => return End::NeedsGeneralWalk,
            };
            if caller_sp <= sp {
                // A switch of stacks, or a wrong rule.
                return End::NeedsGeneralWalk;
            }

            if let Some(place) = saved_bp.or(rule.saved_bp_below(caller_sp)) {
                let Some(value) = self.memory.read(place, sp) else { return End::Lost };
                (bp, bp_place) = (value, place);
            }
            let Some(value) = self.memory.read(caller_sp - 8, sp) else { return End::Lost };
            (sp, return_address) = (caller_sp, value);
        }
    }
}
