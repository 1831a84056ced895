//! The parts of the OpenAPI document that hold for all routes alike.

use memtrace_model::api::Failure;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

/// Any bytes.
#[derive(utoipa::ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes the API")]
pub struct File(Vec<u8>);

/// The document before the routes are added to it.
#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "memtrace", description = "Stores traces and answers questions about them.", license(name = "MIT OR Apache-2.0")),
    components(schemas(Failure, File)),
    security(("token" = [])),
)]
pub struct Base;

/// The statuses with which any route may fail, and what each means.
const FAILURES: [(&str, &str); 11] = [
    ("400", "A parameter or the body is wrong"),
    ("401", "A valid token is needed"),
    ("403", "The caller's role or project does not allow it"),
    ("404", "There is no such thing, or it is another project's"),
    ("409", "It cannot be done in the present state, as before a trace is indexed"),
    ("413", "The upload is over the server's limit"),
    ("415", "The body is not JSON"),
    ("422", "The body is not what it should be"),
    ("429", "The queue is full; try again after Retry-After seconds"),
    ("503", "The database or the store is out of reach; try again after Retry-After seconds"),
    ("507", "The server's disk is full"),
];

/// Adds the bearer token and the responses for failures, which the routes' own descriptions leave out.
pub fn complete(mut api: OpenApi) -> OpenApi {
    if let Some(components) = &mut api.components {
        let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build();
        components.add_security_scheme("token", SecurityScheme::Http(bearer));
    }
    for path in api.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            // The tags would only be the names of Rust modules.
            operation.tags = None;
            for (status, meaning) in FAILURES {
                let content = Content::new(Some(Ref::from_schema_name("Failure")));
                let response = ResponseBuilder::new().description(meaning).content("application/json", content).build();
                operation.responses.responses.insert(status.into(), response.into());
            }
        }
    }
    api
}
