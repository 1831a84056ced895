//! Makes a [`Query`] from flags and from a link. The struct itself declares the flags, so nothing here lists them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use memtrace_model::api::{Query, given};
use memtrace_model::suppressions::Suppressions;
use memtrace_model::units::Moment;

/// The TRACE argument as a link, unless it is a path.
pub fn as_link(trace: &Path) -> Option<&str> {
    trace.to_str().filter(|text| text.starts_with("http://") || text.starts_with("https://"))
}

pub fn to_query_string(query: &Query) -> String {
    serde_urlencoded::to_string(query).expect("a query is flat")
}

/// The names and values of the parameters that are set.
pub fn to_parameters(query: &Query) -> Vec<(String, String)> {
    serde_urlencoded::from_str(&to_query_string(query)).expect("any query string is a list of pairs")
}

/// Whether the query selects only a part of a trace.
pub fn narrows(query: &Query) -> bool {
    to_parameters(query).iter().any(|(name, _)| !Query::COUNTING_PARAMETERS.contains(&name.as_str()))
}

/// Of two values for a name, the later one counts.
fn from_parameters(parameters: impl IntoIterator<Item = (String, String)>) -> Result<Query> {
    let unique: BTreeMap<_, _> = parameters.into_iter().collect();
    Ok(serde_urlencoded::from_str(&serde_urlencoded::to_string(unique)?)?)
}

/// Takes what the flags leave open from the link's own parameters, so that a copied view gives the same figures.
fn complete_from_link(flags: &Query, trace: &Path) -> Result<Query> {
    let mut linked = Query::default();
    if let Some(link) = as_link(trace) {
        let parsed = axum::extract::Query::try_from_uri(&link.parse()?);
        linked = parsed.context("the link's parameters are not understood")?.0;
    }
    let query = from_parameters([to_parameters(&linked), to_parameters(flags)].concat())?;
    // A wrong time is reported before a long read, as far as that can be told without the trace.
    for moment in [&query.from, &query.to].into_iter().filter_map(given) {
        Moment::parse(moment).map_err(Error::msg)?;
    }
    Ok(query)
}

/// A comparison applies one selection to both traces. Dropping another that the earlier link has would compare
/// something that was not asked for, such as a range with itself.
fn ensure_same_selection(earlier: &Query, query: &Query) -> Result<()> {
    let applied = to_parameters(query);
    for parameter in to_parameters(earlier) {
        let (name, value) = &parameter;
        ensure!(
            value.is_empty() || Query::COUNTING_PARAMETERS.contains(&name.as_str()) || applied.contains(&parameter),
            "only the earlier link selects {name}={value}, but a comparison has one selection for both traces; \
             take it out of that link, or give the later one the same"
        );
    }
    Ok(())
}

/// All of a query's flags. Those declared here need more than parsing to become a parameter.
#[derive(Args)]
pub struct QueryFlags {
    #[command(flatten)]
    plain: Query,
    /// Let this function's callers bear its cost; may be repeated
    #[arg(long, value_name = "FUNCTION")]
    hide: Vec<String>,
    /// Only the blocks under this root or kind of block, such as g_cache or Session; may be repeated
    #[arg(long, value_name = "NAME")]
    holder: Vec<String>,
    /// Set aside the leaks that this file names, in LeakSanitizer's syntax
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
}

impl QueryFlags {
    pub fn query_for(&self, trace: &Path) -> Result<Query> {
        let mut query = self.without_suppressions(trace)?;
        if let Some(path) = &self.suppressions {
            query.suppress = Some(read_suppressions(path)?);
        }
        Ok(query)
    }

    /// The query for both traces of a comparison, which is the later one's.
    pub fn query_for_both(&self, earlier: &Path, later: &Path) -> Result<Query> {
        let query = self.query_for(later)?;
        ensure_same_selection(&self.without_suppressions(earlier)?, &query)?;
        Ok(query)
    }

    fn without_suppressions(&self, trace: &Path) -> Result<Query> {
        let mut query = complete_from_link(&self.plain, trace)?;
        if !self.hide.is_empty() {
            query.hide = Some(self.hide.join("\n"));
        }
        if !self.holder.is_empty() {
            query.holder = Some(self.holder.join("\n"));
        }
        Ok(query)
    }
}

/// Leaves out comments, since the lines may travel in a URL.
pub fn read_suppressions(path: &Path) -> Result<String> {
    let context = || format!("cannot use {}", path.display());
    let content = std::fs::read(path).with_context(context)?;
    let is_utf16 = matches!(content[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    ensure!(!is_utf16, "{}: it is in UTF-16; save it as UTF-8", context());
    let text = String::from_utf8_lossy(&content).replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start_matches('\u{feff}');
    Suppressions::parse(text).map_err(Error::msg).with_context(context)?;
    let rules: Vec<_> = text.lines().map(str::trim).filter(|line| line.starts_with("leak:")).collect();
    Ok(rules.join("\n"))
}

/// The flags of a query that select a part of the trace, for a command that chooses by itself what to count.
pub struct SelectionFlags(Query);

impl SelectionFlags {
    pub fn query_for(&self, trace: &Path) -> Result<Query> {
        complete_from_link(&self.0, trace)
    }

    /// Refuses a baseline whose link selects something that `query` does not.
    pub fn check_baseline(&self, baseline: &Path, query: &Query) -> Result<()> {
        ensure_same_selection(&self.query_for(baseline)?, query)
    }

    fn arguments() -> Vec<clap::Arg> {
        let all = Query::augment_args(Command::new("query"));
        let selecting = all.get_arguments().filter(|arg| !Query::COUNTING_PARAMETERS.contains(&arg.get_id().as_str()));
        selecting.map(|arg| arg.clone().display_order(None)).collect()
    }
}

impl Args for SelectionFlags {
    fn augment_args(command: Command) -> Command {
        command.args(Self::arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SelectionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let parameter = |arg: clap::Arg| {
            let value = matches.get_raw(arg.get_id().as_str())?.next()?;
            Some((arg.get_id().to_string(), value.to_string_lossy().into_owned()))
        };
        let query = from_parameters(Self::arguments().into_iter().filter_map(parameter));
        query.map(Self).map_err(|error| clap::Error::raw(clap::error::ErrorKind::InvalidValue, error))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<T: Args + FromArgMatches>(flags: &[&str]) -> Result<T, clap::Error> {
        let command = T::augment_args(Command::new("test").no_binary_name(true));
        T::from_arg_matches(&command.try_get_matches_from(flags)?)
    }

    #[test]
    fn flags_override_a_links_parameters_and_leave_the_rest() {
        let flags: QueryFlags = parse(&["--to=3s", "--fold", "--hide=a&b", "--hide=c+d"]).unwrap();
        let link = Path::new("http://server/traces/t?metric=allocations&to=2s&fold=false&hide=x&tab=flame");
        let expected = Query {
            metric: Some("allocations".into()),
            to: Some("3s".into()),
            fold: Some(true),
            hide: Some("a&b\nc+d".into()),
            ..Query::default()
        };
        assert_eq!(flags.query_for(link).unwrap(), expected);
        assert_eq!(to_query_string(&expected), "metric=allocations&to=3s&fold=true&hide=a%26b%0Ac%2Bd");
    }

    #[test]
    fn an_earlier_link_may_select_only_what_applies_to_both() {
        let compare = |flags: &[&str], earlier: &str| {
            let earlier = PathBuf::from(format!("http://server/traces/t?{earlier}"));
            parse::<QueryFlags>(flags).unwrap().query_for_both(&earlier, Path::new("http://server/traces/t?from=9s"))
        };
        for earlier in ["", "from=9s", "to=&metric=allocations&tab=flame"] {
            assert_eq!(compare(&[], earlier).unwrap().from.unwrap(), "9s");
        }
        for earlier in ["from=1s", "thread=main"] {
            assert!(compare(&[], earlier).unwrap_err().to_string().contains(earlier));
        }
        assert!(compare(&["--from=2s", "--holder=a"], "from=1s&holder=b").is_ok());
    }

    #[test]
    fn a_negative_time_is_a_value_and_no_flag() {
        let expected = Query { from: Some("-5s".into()), to: Some("-1s".into()), ..Query::default() };
        let words = ["--from", "-5s", "--to=-1s"];
        assert_eq!(parse::<QueryFlags>(&words).unwrap().query_for(Path::new("file")).unwrap(), expected);
        assert_eq!(parse::<SelectionFlags>(&words).unwrap().query_for(Path::new("file")).unwrap(), expected);
    }

    #[test]
    fn a_selection_has_no_flags_for_how_to_count() {
        let flags: SelectionFlags = parse(&["--focus", "operator+=", "--thread="]).unwrap();
        let expected = Query { focus: Some("operator+=".into()), thread: Some(String::new()), ..Query::default() };
        assert_eq!(flags.query_for(Path::new("file")).unwrap(), expected);
        for flag in ["--metric=samples", "--fold", "--hide=f"] {
            assert!(parse::<SelectionFlags>(&[flag]).is_err(), "{flag}");
        }
    }
}
