//! One row of the list of services, which their gauges come from too.

use anyhow::Result;
use memtrace_analysis::service::tiers::{DAY_US, HOUR_US};
use memtrace_analysis::service::{Scope, SegmentReceipt, View, format_time, growth_bytes_per_hour, timeline};
use memtrace_model::service::{Instance, InstanceState, Service};

use super::reader::{ServiceReader, ViewNeeds, ViewRequest};
use crate::storage::catalogue::{ServiceKey, ServiceTable, now_us};

/// An instance is silent once it has missed this many segments, and this much time besides.
const MISSED_SEGMENTS: i64 = 3;
const SLACK_US: i64 = 120_000_000;
const TREND_STEPS: usize = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    WithTrend,
    WithoutTrend,
}

pub fn describe_instance(latest: &SegmentReceipt) -> Instance {
    let is_overdue = now_us() > latest.end_us + MISSED_SEGMENTS * (latest.end_us - latest.start_us) + SLACK_US;
    Instance {
        id: latest.instance.id.clone(),
        labels: latest.instance.all_labels(),
        command: latest.instance.command.clone(),
        started_at: format_time(latest.instance.started_us),
        last_heard: format_time(latest.end_us),
        state: match (latest.is_killed, latest.is_last, is_overdue) {
            (true, ..) => InstanceState::Killed,
            (_, true, _) => InstanceState::Ended,
            (.., true) => InstanceState::Silent,
            _ => InstanceState::Running,
        },
        live_bytes: latest.live_bytes,
        rss_bytes: latest.resident_bytes,
    }
}

pub async fn describe(
    table: &ServiceTable,
    reader: &ServiceReader,
    service: ServiceKey,
    detail: Detail,
) -> Result<Service> {
    let state = table.state(&service).await?;
    let mut instances: Vec<_> = state.instances.iter().map(describe_instance).collect();
    instances.sort_by_key(|instance| instance.state != InstanceState::Running);
    let running = || instances.iter().filter(|instance| instance.state == InstanceState::Running);
    let sum = |figure: fn(&Instance) -> Option<u64>| running().filter_map(figure).reduce(u64::saturating_add);

    let now = now_us();
    let request = |start_us: i64, needs| {
        let scope = Scope {
            project: service.project.clone(),
            name: service.name.clone(),
            range: start_us..now,
            labels: Vec::new(),
        };
        ViewRequest { service: service.clone(), scope, needs }
    };
    let mut requests = vec![request(now - HOUR_US, ViewNeeds::CURVES)];
    if detail == Detail::WithTrend {
        let first_us = table.first_heard_us(&service, now - DAY_US).await?.filter(|&first_us| first_us < now);
        requests.push(request(first_us.unwrap_or(0).max(now - DAY_US), ViewNeeds::TOTALS.for_chart()));
    }
    let trend_of =
        |view: &View| timeline(view, TREND_STEPS).heap.into_iter().flatten().map(|level| Some(level?.last)).collect();
    let read = move |views: &[View]| Ok((growth_bytes_per_hour(&views[0]), views.get(1).map(trend_of)));
    let (growth, trend) = reader.query(requests, read).await?;
    Ok(Service {
        name: service.name,
        project: service.project,
        last_heard: state.last_heard_us.map(format_time),
        live_bytes: sum(|instance| instance.live_bytes),
        rss_bytes: sum(|instance| instance.rss_bytes),
        growth_bytes_per_hour: growth.filter(|_| running().next().is_some()),
        trend: trend.unwrap_or_default(),
        kills: state.kills,
        kills_in_last_day: state.kills_in_last_day,
        waiting_segments: state.waiting_segments,
        segment_bytes: state.segment_bytes,
        roll_up_bytes: state.roll_up_bytes,
        error: state.error,
        instances,
    })
}
