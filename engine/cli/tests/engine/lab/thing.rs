//! The resource type `lab_thing`, whose `fault` says how the provider is to fail it, and the data
//! source `lab_fact`, which returns its arguments. `lab_named` is a `lab_thing` with a resource
//! identity.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};

use bytes::Bytes;
use rustix::process::{Signal, getpid, kill_process};
use sluice_engine_provider::ProviderSchema;
use sluice_engine_value::{Type, Value, json, msgpack};

use super::wire::{Message, field, of, text_field};
use super::{calls, token};

const OPTIONAL: u32 = 5;
const COMPUTED: u32 = 6;
const SENSITIVE: u32 = 7;
const WRITE_ONLY: u32 = 11;

static LABEL: Mutex<Option<Value>> = Mutex::new(None);
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static TYPE: LazyLock<Type> = LazyLock::new(|| {
    let part = Type::object(["key", "serial"].map(|name| (name.into(), Type::String)));
    let texts = ["id", "name", "note", "secret", "token", "fault", "label"]
        .map(|name| (name, Type::String));
    let nested = [
        ("one", part.clone()),
        ("guessed", part.clone()),
        ("list", Type::list(part.clone())),
        ("set", Type::set(part.clone())),
        ("map", Type::map(part.clone())),
    ];
    let blocks = [
        ("single_block", part.clone()),
        ("group_block", part.clone()),
        ("list_block", Type::list(part.clone())),
        ("set_block", Type::set(part.clone())),
        ("map_block", Type::map(part)),
    ];
    Type::object(texts.into_iter().chain(nested).chain(blocks).map(|(name, ty)| (name.into(), ty)))
});

fn attribute(name: &str, flags: &[u32]) -> Message {
    flags.iter().fold(of(1, name), |message, flag| message.number(*flag, 1))
}

fn schemas() -> Message {
    let text = |name, flags: &[u32]| attribute(name, flags).with(2, "\"string\"");
    let part =
        |at| of(at, text("key", &[OPTIONAL])).with(at, text("serial", &[OPTIONAL, COMPUTED]));
    let nested =
        |name, nesting, flags: &[u32]| attribute(name, flags).with(10, part(1).number(3, nesting));
    let attributes = [
        text("id", &[COMPUTED]),
        text("label", &[COMPUTED]),
        text("name", &[OPTIONAL]),
        text("note", &[OPTIONAL]),
        text("fault", &[OPTIONAL]),
        text("secret", &[OPTIONAL, SENSITIVE]),
        text("token", &[OPTIONAL, WRITE_ONLY]),
        nested("one", 1, &[OPTIONAL]),
        nested("guessed", 1, &[OPTIONAL, COMPUTED]),
        nested("list", 2, &[OPTIONAL]),
        nested("set", 3, &[OPTIONAL]),
        nested("map", 4, &[OPTIONAL]),
    ];
    let blocks = (1..).zip(["single_block", "list_block", "set_block", "map_block", "group_block"]);
    let block = blocks.fold(Message::default(), |block, (nesting, name)| {
        block.with(3, of(1, name).with(2, part(2)).number(3, nesting))
    });
    let block = attributes.iter().fold(block, |block, attribute| block.with(2, attribute));
    let login = of(2, text("user", &[OPTIONAL])).with(2, text("password", &[OPTIONAL, SENSITIVE]));
    let fact = of(2, text("secret", &[OPTIONAL, SENSITIVE]))
        .with(3, of(1, "login").with(2, login).number(3, 3));
    let token = of(2, text("name", &[OPTIONAL])).with(2, text("value", &[COMPUTED]));
    let own = of(2, of(2, text("label", &[OPTIONAL])));
    // Like some real providers, this one takes a further type from a file of the project.
    let from_file = std::fs::read_to_string("lab-type.txt").into_iter();
    from_file
        .fold(of(1, own), |all, kind| all.with(2, of(1, kind.as_str()).with(2, of(2, &block))))
        .with(2, of(1, "lab_thing").with(2, of(2, &block)))
        .with(2, of(1, "lab_named").with(2, of(2, block)))
        .with(8, of(1, "lab_token").with(2, of(2, token)))
        .with(3, of(1, "lab_fact").with(2, Message::default().number(1, 3).with(2, fact)))
        .with(6, Message::default().number(1, 1))
}

static SCHEMA: LazyLock<ProviderSchema> = LazyLock::new(|| {
    let with_identities = schemas().with(1000, identity_schema());
    ProviderSchema::parse([&[6], &with_identities.0[..]].concat()).unwrap()
});

fn identity_schema() -> Message {
    let attribute = |name, flag| of(1, name).with(2, "\"string\"").number(flag, 1);
    let schema =
        Message::default().number(1, 1).with(2, attribute("name", 3)).with(2, attribute("zone", 4));
    of(1, "lab_named").with(2, schema)
}

fn identity_type() -> Type {
    Type::object(["name", "zone"].map(|name| (name.into(), Type::String)))
}

fn identity(name: &str) -> Message {
    let identity = Value::object([("name".into(), name.into()), ("zone".into(), "a".into())]);
    of(1, of(1, msgpack::encode(&identity, &identity_type()).unwrap()))
}

/// Adds the identity of a `lab_named` whose name is known, as field `at`.
fn with_identity(answer: Message, at: u32, request: &Bytes, object: &Value) -> Message {
    match text(object, "name") {
        name if !name.is_empty() && field(request, 1) == "lab_named" => {
            answer.with(at, identity(name))
        }
        _ => answer,
    }
}

fn import(message: &Bytes) -> Message {
    let given = msgpack::decode(&field(&field(&field(message, 4), 1), 1), &identity_type());
    let name = given.map_or(text_field(message, 2), |identity| text(&identity, "name").to_owned());
    let kind =
        SCHEMA.resource_type(sluice_engine_module::address::Mode::Managed, &"lab_thing".into());
    let object = with(&kind.unwrap().unwrap().block.empty(), "name", name.as_str().into());
    let imported =
        of(1, field(message, 1)).with(2, of(1, msgpack::encode(&object, &TYPE).unwrap()));
    of(1, with_identity(imported, 4, message, &object))
}

fn value(message: &Bytes, at: u32) -> Value {
    msgpack::decode(&field(&field(message, at), 1), &TYPE).unwrap()
}

fn state(value: &Value) -> Message {
    of(1, of(1, msgpack::encode(value, &TYPE).unwrap()))
}

fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object.get(name).and_then(Value::as_str).unwrap_or_default()
}

fn with(object: &Value, name: &str, new: Value) -> Value {
    object.rebuilt(
        |at, part| if *object.entries()[at].0 == *name { new.clone() } else { part.clone() },
    )
}

/// Makes the unset computed attributes unknown. The rest of the proposal stands, so the plan shows
/// how the engine paired the elements.
fn with_computed_unknown(value: &Value) -> Value {
    let value = value.rebuilt(|_, part| with_computed_unknown(part));
    let open = ["serial", "id", "label"]
        .into_iter()
        .filter(|name| value.get(name).is_some_and(Value::is_null));
    open.fold(value.clone(), |object, name| with(&object, name, Value::unknown(Type::String)))
}

/// The private data of a response. Each response adds a letter, so the state shows which data was
/// passed on.
fn private(message: &Bytes, at: u32, letter: &str) -> Vec<u8> {
    [&field(message, at), letter.as_bytes()].concat()
}

fn read(message: &Bytes) -> Message {
    let stored = value(message, 2);
    let found = match super::cloud::read(text(&stored, "name")) {
        Err(why) => return of(2, Message::default().number(1, 1).with(2, why)),
        Ok(Some(drift)) if drift == "gone" => Value::null(TYPE.clone()),
        Ok(Some(note)) => with(&stored, "note", note.as_str().into()),
        Ok(None) => stored,
    };
    with_identity(state(&found).with(3, private(message, 3, "r")), 5, message, &found)
}

fn plan(message: &Bytes) -> Message {
    let prior = value(message, 2);
    let mut planned =
        with(&with_computed_unknown(&value(message, 3)), "token", Value::null(Type::String));
    match text(&planned, "fault") {
        "contradicts its configuration" => planned = with(&planned, "note", "mine".into()),
        "changes its mind" if std::fs::exists("saved").unwrap() => {
            planned = with(&planned, "label", "second".into())
        }
        "changes its mind" => planned = with(&planned, "label", "first".into()),
        "crashes in the plan" => std::process::exit(3),
        _ => {}
    }
    let answer =
        with_identity(state(&planned).with(3, private(message, 5, "p")), 7, message, &planned);
    if prior.is_null() || planned.is_null() { answer } else { answer.with(2, of(1, of(1, "name"))) }
}

fn apply(message: &Bytes) -> Message {
    let prior = value(message, 2);
    let planned = value(message, 3);
    let config = value(message, 4);
    let label = LABEL.lock().unwrap().clone().unwrap_or("nobody".into());
    let subject = if planned.is_null() { &prior } else { &planned };
    let verb = if planned.is_null() { "delete" } else { "write" };
    let line = format!(
        "{verb} {} by {label} token={} private={:?}",
        text(subject, "name"),
        text(&config, "token"),
        field(message, 5)
    );
    calls::append("order.log", &line);
    let labelled = if planned.get("label").is_some_and(Value::is_known) {
        planned.clone()
    } else {
        with(&planned, "label", label)
    };
    let made = labelled.with_unknowns_as(|_| "made".into());
    let error = |answer: Message| {
        answer.with(3, Message::default().number(1, 1).with(2, "The lab has failed"))
    };
    let answer = |value: &Value| {
        with_identity(state(value).with(2, private(message, 5, "a")), 5, message, value)
    };
    match (text(subject, "fault"), planned.is_null()) {
        ("cannot be deleted", true) | ("fails with nothing", false) => error(Message::default()),
        (_, true) => answer(&planned),
        ("fails with an object", _) => error(answer(&made)),
        ("breaks its plan", _) => answer(&with(&made, "note", "mine".into())),
        ("leaves an unknown", _) => answer(&with(&made, "id", Value::unknown(Type::String))),
        ("is killed", _) => kill_process(getpid(), Signal::KILL).map(|()| answer(&made)).unwrap(),
        ("freezes", _) => kill_process(getpid(), Signal::STOP).map(|()| answer(&made)).unwrap(),
        ("waits to be stopped", _) => {
            while !IS_STOPPED.load(Ordering::Relaxed) {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            error(answer(&made))
        }
        ("waits for a renewal", _) => {
            while !token::IS_RENEWED.load(Ordering::Relaxed) {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            answer(&made)
        }
        _ => answer(&made),
    }
}

/// Handles one call. Returns `None` for a method that the provider does not have.
pub fn answer(method: &str, message: Bytes) -> Option<Vec<u8>> {
    let label = LABEL.lock().unwrap().as_ref().map(Value::to_string).unwrap_or_default();
    calls::log(&SCHEMA, &label, method, &message);
    let answer = match method {
        "GetResourceIdentitySchemas" => of(1, identity_schema()),
        "UpgradeResourceIdentity" => {
            let old: serde_json::Value =
                serde_json::from_slice(&field(&field(&message, 3), 1)).unwrap();
            of(1, identity(old["title"].as_str().unwrap()))
        }
        "ImportResourceState" => import(&message),
        "OpenEphemeralResource" => token::open(&message),
        "RenewEphemeralResource" => token::renew(&message),
        "CloseEphemeralResource" => token::close(&message),
        "GetProviderSchema" => schemas(),
        "ValidateProviderConfig"
        | "ValidateResourceConfig"
        | "ValidateDataResourceConfig"
        | "ValidateEphemeralResourceConfig"
        | "Check"
        | "GetFunctions" => Message::default(),
        "ConfigureProvider" => {
            let config = msgpack::decode(
                &field(&field(&message, 2), 1),
                &Type::object([("label".into(), Type::String)]),
            );
            *LABEL.lock().unwrap() =
                config.unwrap().get("label").filter(|label| !label.is_null()).cloned();
            Message::default()
        }
        "UpgradeResourceState" => state(
            &json::decode(str::from_utf8(&field(&field(&message, 3), 1)).unwrap(), &TYPE).unwrap(),
        ),
        "ReadResource" => read(&message),
        "ReadDataSource" => of(1, field(&message, 2)),
        "PlanResourceChange" => plan(&message),
        "ApplyResourceChange" => apply(&message),
        "StopProvider" => {
            IS_STOPPED.store(true, Ordering::Relaxed);
            Message::default()
        }
        "Shutdown" => std::process::exit(0),
        _ => return None,
    };
    Some(answer.0)
}
