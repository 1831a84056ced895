//! Label selectors as Prometheus writes them, such as `{service_name="shop", zone!="b"}`.

use memtrace_model::service::LabelFilter;

pub const SERVICE_LABEL: &str = "service_name";

/// Whether it is one of the protocol's own labels, such as `__name__`. No instance has those.
pub fn is_reserved(label: &str) -> bool {
    label.starts_with("__")
}

/// Takes a quoted text off the front.
fn take_quoted(text: &mut &str) -> Option<String> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let value = stream.next()?.ok()?;
    *text = &text[stream.byte_offset()..];
    Some(value)
}

/// Leaves out reserved labels. Grafana's editor puts `__profile_type__` in the selector when it completes a label.
pub fn parse(selector: &str) -> Result<Vec<LabelFilter>, String> {
    let wrong = || format!("write the selector like {{{SERVICE_LABEL}=\"shop\", zone!=\"b\"}}, and not as {selector}");
    let mut rest = selector.trim().trim_start_matches('{').trim_end_matches('}');
    let mut filters = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ' ']);
        if rest.is_empty() {
            return Ok(filters);
        }
        let key = match take_quoted(&mut rest) {
            Some(key) => key,
            None => {
                let key;
                (key, rest) = rest.split_at(rest.find(['=', '!']).ok_or_else(wrong)?);
                key.trim().into()
            }
        };
        let (operator, after) = rest.split_at(rest.find('"').ok_or_else(wrong)?);
        rest = after;
        let value = take_quoted(&mut rest).ok_or_else(wrong)?;
        match operator.trim() {
            "=" | "!=" if is_reserved(&key) => {}
            "=" | "!=" => filters.push(LabelFilter { key, value, is_negated: operator.contains('!') }),
            "=~" | "!~" => return Err("regular expressions are not supported in selectors; use = or !=".into()),
            _ => return Err(wrong()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_may_quote_its_names_and_escape_its_values() {
        let filters = parse(r#"{ zone = "a,\"b\"", "k8s.pod"!="", }"#).unwrap();
        assert_eq!(filters, [LabelFilter::new("zone", "a,\"b\""), LabelFilter::new("k8s.pod!", "")]);
        assert_eq!([parse("{}"), parse("")], [Ok(Vec::new()), Ok(Vec::new())]);
        assert!(parse(r#"{zone=~"a.*"}"#).unwrap_err().starts_with("regular expressions"));
        assert!(["{zone}", "{zone=a}", "{zone=\"a}"].iter().all(|wrong| parse(wrong).is_err()));
    }

    #[test]
    fn a_profile_type_is_no_filter_on_instances() {
        let filters = parse(r#"{__profile_type__="memory:inuse_space:bytes:space:bytes",zone="a"}"#);
        assert_eq!(filters.unwrap(), [LabelFilter::new("zone", "a")]);
    }
}
