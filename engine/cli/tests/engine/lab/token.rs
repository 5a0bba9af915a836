//! The ephemeral resource `lab_token`. One that is named "short" must be renewed at once.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use sluice_engine_value::{Type, Value, msgpack};

use super::calls::append;
use super::wire::{Message, field, of, text_field};

pub static IS_RENEWED: AtomicBool = AtomicBool::new(false);

pub fn open(message: &Bytes) -> Message {
    let ty = Type::object(["name", "value"].map(|name| (name.into(), Type::String)));
    let config = msgpack::decode(&field(&field(message, 2), 1), &ty).unwrap();
    let name = config.get("name").and_then(Value::as_str).unwrap_or_default();
    if name == "denied" {
        return of(1, Message::default().number(1, 1).with(2, "The lab gives no token"));
    }
    append("tokens.log", &format!("open {name}"));
    let value = format!("token-of-{name}");
    let result = Value::object([("name".into(), name.into()), ("value".into(), value.into())]);
    let answer = of(3, of(1, msgpack::encode(&result, &ty).unwrap())).with(4, name);
    if name == "short" { answer.with(2, Message::default().number(1, 1)) } else { answer }
}

pub fn renew(message: &Bytes) -> Message {
    append("tokens.log", &format!("renew {}", text_field(message, 2)));
    IS_RENEWED.store(true, Ordering::Relaxed);
    of(3, "renewed")
}

pub fn close(message: &Bytes) -> Message {
    append("tokens.log", &format!("close {}", text_field(message, 2)));
    Message::default()
}
