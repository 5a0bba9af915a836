//! What an operation reports about each object while it runs.

use std::fmt;
use std::time::Duration;

use sluice_engine_state::ObjectAddress;
use sluice_engine_value::Value;

/// Something that is done to one object, and that may take long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Create,
    Update,
    Delete,
    Read,
    Open,
    Renew,
    Close,
}

#[derive(Clone, Copy)]
pub enum ProgressEvent<'a> {
    Start(Activity),
    Still(Activity, Duration),
    Complete(Activity, Duration),
    Errored(Activity, Duration),
    RefreshStart,
    RefreshComplete,
    ProvisionStart,
    ProvisionOutput(&'a str),
    ProvisionComplete,
    ProvisionErrored,
    Note(&'a str),
}

/// One event. As text, it is a line of the log.
pub struct Progress<'a> {
    pub object_address: &'a ObjectAddress,
    pub event: ProgressEvent<'a>,
    /// The name and the value of the attribute that tells people which object this is.
    pub id: Option<(&'static str, &'a str)>,
}

/// The `id` of an object, or else its `name`, unless that is sensitive.
pub(crate) fn id_of(value: &Value) -> Option<(&'static str, &str)> {
    let shown = |name| Some((name, value.get(name).filter(|it| it.marks().is_empty())?.as_str()?));
    ["id", "name"].into_iter().find_map(shown).filter(|_| value.marks().is_empty())
}

impl Activity {
    fn verb_and_noun(self) -> (&'static str, &'static str) {
        match self {
            Self::Create => ("Creating", "Creation"),
            Self::Update => ("Modifying", "Modifications"),
            Self::Delete => ("Destroying", "Destruction"),
            Self::Read => ("Reading", "Read"),
            Self::Open => ("Opening", "Open"),
            Self::Renew => ("Renewing", "Renew"),
            Self::Close => ("Closing", "Close"),
        }
    }
}

impl ProgressEvent<'_> {
    /// Whether a log for people has this event. The others repeat what the next line or an error says.
    pub fn is_logged(self) -> bool {
        !matches!(
            self,
            Self::Errored(..)
                | Self::RefreshComplete
                | Self::ProvisionComplete
                | Self::ProvisionErrored
        )
    }
}

fn elapsed(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object_address = self.object_address;
        let message = match self.event {
            ProgressEvent::Start(activity) => format!("{}...", activity.verb_and_noun().0),
            ProgressEvent::Still(activity, time) => {
                format!(
                    "Still {}... [{} elapsed]",
                    activity.verb_and_noun().0.to_lowercase(),
                    elapsed(time)
                )
            }
            ProgressEvent::Complete(activity, time) => {
                format!("{} complete after {}", activity.verb_and_noun().1, elapsed(time))
            }
            ProgressEvent::Errored(activity, time) => {
                format!("{} errored after {}", activity.verb_and_noun().1, elapsed(time))
            }
            ProgressEvent::RefreshStart => "Refreshing state...".into(),
            ProgressEvent::RefreshComplete => "Refresh complete".into(),
            ProgressEvent::ProvisionStart => "Provisioning with 'local-exec'...".into(),
            ProgressEvent::ProvisionOutput(line) => {
                return write!(f, "{object_address} (local-exec): {line}");
            }
            ProgressEvent::ProvisionComplete => "(local-exec) Provisioning complete".into(),
            ProgressEvent::ProvisionErrored => "(local-exec) Provisioning errored".into(),
            ProgressEvent::Note(text) => text.into(),
        };
        write!(f, "{object_address}: {message}")?;
        self.id.iter().try_for_each(|(name, text)| write!(f, " [{name}={}]", text.escape_debug()))
    }
}
