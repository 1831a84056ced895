//! Profiles that an agent pushes as it would to Pyroscope.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use futures_util::stream;
use memtrace_model::service::{INSTANCE_LABEL, parse_service_name};

use super::connect::{Proto, Result, tenant};
use super::messages::{LabelPair, PushRequest, PushedSeries};
use super::selector::{SERVICE_LABEL, is_reserved};
use crate::http::error::ApiError;
use crate::http::permissions::Uploader;
use crate::services::ServiceStore;
use crate::storage::catalogue::ServiceKey;
use crate::uploads::Receiver;

/// How often Grafana Alloy scrapes by default. The protocol does not say.
const INTERVAL: Duration = Duration::from_secs(15);

pub async fn push(
    store: State<Arc<ServiceStore>>,
    receiver: State<Arc<Receiver>>,
    uploader: Uploader,
    headers: HeaderMap,
    Proto(request): Proto<PushRequest>,
) -> Result<Proto<()>> {
    let project = uploader.project(tenant(&headers))?;
    for PushedSeries { labels, samples } in request.series {
        // Alloy names a pod's service `NAMESPACE/CONTAINER`.
        let name = labels.iter().find(|label| label.name == SERVICE_LABEL).map(|label| label.value.replace('/', "."));
        let name = parse_service_name(&name.unwrap_or_default());
        let name =
            name.map_err(|cause| ApiError::bad_request(format!("each series needs a {SERVICE_LABEL}: {cause}")))?;
        let service = ServiceKey::new(project.clone(), name);
        let public = labels.into_iter().filter(|label| !is_reserved(&label.name) && label.name != SERVICE_LABEL);
        // To Prometheus, the instance is the address that was scraped.
        let rename = |LabelPair { name, value }| (if name == INSTANCE_LABEL { "host".into() } else { name }, value);
        let labels: Vec<_> = public.map(rename).collect();
        for sample in samples {
            let file = receiver.receive(stream::iter([Ok::<_, Infallible>(sample.profile.into())])).await?;
            store.add(&service, file, labels.clone(), INTERVAL).await?;
        }
    }
    Ok(Proto(()))
}
