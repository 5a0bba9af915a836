//! Mutated input must never panic the parser, the evaluator or a decoder; and values survive both
//! encodings.

use fastrand::Rng;
use sluice_engine_syntax::{Sources, Syntax, parse_file};
use sluice_engine_value::{Bound, Number, Type, Value, ValueRange, json, msgpack};

use crate::console::answer;

const TOKENS: &[&[u8]] = &[
    b"${",
    b"%{",
    b"~}",
    b"}",
    b"{",
    b"[",
    b"]",
    b"(",
    b")",
    b"\"",
    b"\\",
    b"<<-A\n",
    b"\nA\n",
    b"\n",
    b"\r",
    b"/*",
    b"#",
    b"...",
    b"::",
    b"[*]",
    b".*",
    b"=>",
    b" for ",
    b"null",
    b"\xff",
    b"\xe2\x80",
    "é".as_bytes(),
    b"-9223372036854775808",
    b"9223372036854775807",
    b"1e99",
    b"-",
    b"0",
    b"\\u",
    b"%",
    b"\xc7\x05\x0c",
    b"\xdd\xff\xff\xff\xff",
];

fn mutate(rng: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = rng.choice(seeds).unwrap().clone();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + if rng.bool() { 0 } else { rng.usize(..8) });
        let other = rng.choice(seeds).unwrap();
        let new = match rng.u8(..4) {
            0 => vec![rng.u8(..)],
            1 => other[rng.usize(..=other.len())..].iter().take(rng.usize(..24)).copied().collect(),
            2 => Vec::new(),
            _ => rng.choice(TOKENS).unwrap().to_vec(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

fn survives(input: &[u8], work: impl FnOnce()) {
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_ok(),
        "{}",
        input.escape_ascii()
    );
}

#[test]
fn no_file_panics_the_parser_or_the_showing_of_its_errors() {
    let (rounds, mut rng) = crate::seeded(20_000);
    let exprs = crate::expressions::all().into_iter().map(|expr| {
        format!("a \"b\" {{\n  x = {expr}\n  y = <<-A\n    ${{{expr}}}\n  A\n}}\n").into_bytes()
    });
    let json = br#"{"variable": {"a": [{"default": [1.5e3, null, "\ud83d\ude00${x}"]}]}}"#;
    let native: Vec<_> = exprs.chain([include_bytes!("scope.tf").to_vec()]).collect();
    let json = vec![json.to_vec()];
    for round in 0..rounds {
        let (syntax, seeds) =
            if round % 4 == 0 { (Syntax::Json, &json) } else { (Syntax::Native, &native) };
        let input = mutate(&mut rng, seeds);
        let mut sources = Sources::default();
        let file = sources.add("file", input.clone());
        survives(&input, || {
            let (body, mut errors) = parse_file(syntax, file, &input);
            body.with_blocks(|_| Some(1), &mut errors);
            assert!(errors.iter().all(|error| error.show(&sources).contains('^')));
        });
    }
}

#[test]
fn no_expression_panics_the_evaluator() {
    let (rounds, mut rng) = crate::seeded(20_000);
    let project = crate::expressions::project();
    // `bcrypt` is slow by design, and the file functions could be made to read outside the project.
    let is_tame = |expr: &String| !["bcrypt", "file"].iter().any(|name| expr.contains(name));
    let seeds: Vec<_> =
        crate::expressions::all().into_iter().filter(is_tame).map(String::into_bytes).collect();
    let (console, _) = project.open(&mut Sources::default());
    let scope = console.scope();
    for _ in 0..rounds {
        let input = mutate(&mut rng, &seeds);
        survives(&input, || {
            _ = answer(&String::from_utf8_lossy(&input), &scope, &mut Sources::default())
        });
    }
}

fn some_type(rng: &mut Rng, depth: u32) -> Type {
    let parts =
        |rng: &mut Rng| (0..rng.usize(..4)).map(|_| some_type(rng, depth - 1)).collect::<Vec<_>>();
    match rng.u8(..if depth == 0 { 3 } else { 8 }) {
        0 => Type::String,
        1 => Type::Number,
        2 => Type::Bool,
        3 => Type::list(some_type(rng, depth - 1)),
        4 => Type::set(some_type(rng, depth - 1)),
        5 => Type::map(some_type(rng, depth - 1)),
        6 => Type::tuple(parts(rng)),
        _ => Type::object(["a", "é\"", "<z>"].map(Into::into).into_iter().zip(parts(rng))),
    }
}

fn some_number(rng: &mut Rng) -> Number {
    match rng.u8(..5) {
        0 => (rng.i64(..) >> rng.u8(..64)).into(),
        1 => Number::from_f64((rng.f64() - 0.5) * 1e6).unwrap(),
        2 => format!("{}.{}e{}", rng.i64(..), rng.u64(..), rng.i8(..)).parse().unwrap(),
        3 => rng.u128(..).to_string().parse().unwrap(),
        _ => Number::from(rng.i64(-9..9)).over(&"7".parse().unwrap()).unwrap(),
    }
}

fn some_value(rng: &mut Rng, ty: &Type, with_unknowns: bool) -> Value {
    let text = |rng: &mut Rng| {
        Value::from(
            (0..rng.usize(..6))
                .map(|_| if rng.bool() { rng.char('\0'..='\x7f') } else { rng.char(..) })
                .collect::<String>(),
        )
    };
    let many = |rng: &mut Rng, element| {
        (0..rng.usize(..4)).map(|_| some_value(rng, element, with_unknowns)).collect::<Vec<_>>()
    };
    match (rng.u8(..10), ty) {
        (0, _) => Value::null(ty.clone()),
        (1, _) if with_unknowns => {
            let min = rng.bool().then(|| Bound { at: some_number(rng), is_inclusive: rng.bool() });
            let prefix = "id-".repeat(rng.usize(..2));
            Value::refined(
                ty.clone(),
                ValueRange { is_not_null: rng.bool(), prefix, min, ..ValueRange::default() }
                    .with_length(rng.usize(..3), rng.bool().then_some(2)),
            )
        }
        (_, Type::Number) => some_number(rng).into(),
        (_, Type::Bool) => rng.bool().into(),
        (_, Type::List(element)) => Value::list(many(rng, element), element).unwrap(),
        (_, Type::Set(element)) => Value::set(many(rng, element), element).unwrap(),
        (_, Type::Map(element)) => Value::map(
            many(rng, element)
                .into_iter()
                .map(|value| (text(rng).as_text().unwrap().clone(), value)),
            element,
        )
        .unwrap(),
        (_, Type::Tuple(tuple)) => {
            Value::tuple(tuple.elements.iter().map(|ty| some_value(rng, ty, with_unknowns)))
        }
        (_, Type::Object(object)) => Value::object(
            object
                .attributes
                .iter()
                .map(|(name, ty)| (name.clone(), some_value(rng, ty, with_unknowns))),
        ),
        _ => text(rng),
    }
}

/// The value's type with some parts made dynamic, so that those parts are encoded with their own
/// types.
fn loosened(rng: &mut Rng, value: &Value) -> Type {
    match value.ty() {
        _ if rng.u8(..6) == 0 => Type::Dynamic,
        ty if value.count() > 0 && ty.element().is_none() => {
            ty.with_parts(|at, _| loosened(rng, value.parts().nth(at).unwrap()))
        }
        ty => ty.clone(),
    }
}

#[test]
fn values_come_back_from_both_encodings_and_no_bytes_panic_a_decoder() {
    let (rounds, mut rng) = crate::seeded(5_000);
    for _ in 0..rounds {
        let ty = some_type(&mut rng, 3);
        let known = some_value(&mut rng, &ty, false);
        let any = some_value(&mut rng, &ty, true);
        let as_text = loosened(&mut rng, &known);
        let as_bytes = loosened(&mut rng, &any);
        let text = json::encode(&known, &as_text).unwrap();
        let packed = msgpack::encode(&any, &as_bytes).unwrap();
        assert_eq!(json::decode_type(&json::encode_type(&as_text)).unwrap(), as_text);
        assert_eq!(json::decode(&text, &as_text).unwrap(), known, "{text}");
        assert_eq!(msgpack::decode(&packed, &as_bytes).unwrap(), any);
        for _ in 0..4 {
            let text = mutate(&mut rng, &[text.clone().into()]);
            let packed = mutate(&mut rng, std::slice::from_ref(&packed));
            survives(&text, || _ = json::decode(&String::from_utf8_lossy(&text), &as_text));
            survives(&packed, || _ = msgpack::decode(&packed, &as_bytes));
        }
    }
}
