//! What happened to a service's instances: deploys, kills and gaps.

use memtrace_model::service::{ServiceEvent, ServiceEventKind};
use memtrace_model::units::duration;
use rustc_hash::FxHashSet;

use super::spans;
use super::view::{View, ViewInstance};

/// Only this many of the latest events of each kind are listed.
const MAX_EVENTS: usize = 200;

fn event(view: &View, kind: ServiceEventKind, instance: &ViewInstance, time_us: i64, text: &str) -> ServiceEvent {
    let message = format!("{}: {text}", instance.info.host());
    ServiceEvent { kind, time_ns: view.offset_ns(time_us), instance: instance.info.id.clone(), message }
}

/// In order of time.
pub fn events(view: &View) -> Vec<ServiceEvent> {
    let mut all = Vec::new();
    for mut of_kind in [deploys(view), kills(view), gaps(view)] {
        of_kind.sort_by_key(|event| event.time_ns);
        all.extend(of_kind.drain(of_kind.len().saturating_sub(MAX_EVENTS)..));
    }
    all.sort_by_key(|event| event.time_ns);
    all
}

fn deploys(view: &View) -> Vec<ServiceEvent> {
    let mut seen = FxHashSet::default();
    let deploy_of = |instance: &ViewInstance| {
        let release = instance.info.release()?;
        let is_new =
            seen.insert(release.clone()) && seen.len() > 1 && instance.info.started_us >= view.scope.range.start;
        let text = format!("the first instance with {release} began");
        is_new.then(|| event(view, ServiceEventKind::Deploy, instance, instance.info.started_us, &text))
    };
    view.instances.iter().filter_map(deploy_of).collect()
}

fn kills(view: &View) -> Vec<ServiceEvent> {
    let mut events = Vec::new();
    for instance in &view.instances {
        let kills = instance.members.iter().flat_map(|&member| &view.digest(member).kills);
        events.extend(kills.map(|kill| event(view, ServiceEventKind::Kill, instance, kill.time_us, &kill.message)));
    }
    events
}

/// The segments of an instance whose numbers lie between those that are there.
pub fn missing_segments(view: &View, instance: &ViewInstance) -> u64 {
    let digests = || instance.members.iter().map(|&member| view.digest(member)).filter(|digest| digest.segments > 0);
    let first = digests().map(|digest| digest.first_segment).min();
    let last = digests().map(|digest| digest.last_segment).max();
    let present: u64 = digests().map(|digest| digest.segments).sum();
    first.zip(last).map_or(0, |(first, last)| (last - first).saturating_add(1).saturating_sub(present))
}

fn gaps(view: &View) -> Vec<ServiceEvent> {
    let mut events = Vec::new();
    for instance in view.instances.iter().filter(|instance| missing_segments(view, instance) > 0) {
        let recorded =
            spans::union(instance.members.iter().flat_map(|&member| view.digest(member).spans.iter().copied()));
        for pair in recorded.windows(2) {
            let text = format!("{} are missing", duration((pair[1].start_us - pair[0].end_us) as u64 * 1000));
            events.push(event(view, ServiceEventKind::Gap, instance, pair[0].end_us, &text));
        }
    }
    events
}
