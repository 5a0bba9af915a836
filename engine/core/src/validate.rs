//! Checking a configuration for any values of its variables.

use std::collections::BTreeMap;
use std::sync::Mutex;

use sluice_module::Ignored;
use sluice_state::State;
use sluice_syntax::Diagnostic;
use sluice_value::{Step, Value};

use crate::errand::{Errand, sort_out};
use crate::graph::schedule::{closure, walk};
use crate::graph::targets::Targets;
use crate::graph::{Declared, Graph, Id, Node};
use crate::pool::Pool;
use crate::run::{Phase, Run, Stage};
use crate::{Control, Outcome, Project, all, locked};

/// Each resource block's arguments, as far as they are known without any input.
pub type Configs = BTreeMap<Id, Value>;

pub fn validate(project: &Project, control: &Control) -> Outcome {
    let (graph, pool) = (
        Graph::new(project, &State::default(), &|_| false, &|it| control.warn(it))?,
        Pool::new(project),
    );
    let stage = Stage {
        project,
        graph: &graph,
        pool: &pool,
        control,
        variables: &BTreeMap::new(),
        planned_at: "1970-01-01T00:00:00Z",
    };
    let (run, wanted) =
        (stage.run(Phase::Validate, false), closure(&graph.edges(), Targets(&[]).roots(&graph)));
    stage.attend(&wanted, || {
        let configs = evaluate(&run)?;
        all([
            ask_providers(&run, &configs),
            all((0..wanted.len()).filter(|id| wanted[*id]).map(|id| check_provider(&run, id))),
        ])
    })
}

/// The half that needs no provider.
pub fn evaluate(run: &Run) -> Outcome<Configs> {
    let configs = Mutex::new(Configs::new());
    run.walk(&run.graph.edges(), Targets(&[]).roots(run.graph), |id| {
        let Some(declared) = run.graph.resource(id) else { return Ok(Vec::new()) };
        let (schema, block) = (&declared.subject.kind.block, declared.block);
        for (instance, frame, member) in run.expand(declared)? {
            let (site, own) = (run.site(&frame).of(&member), Value::unknown(schema.ty.clone()));
            let provisioners = block
                .provisioners
                .iter()
                .map(|it| crate::apply::decode_provisioner(it, &site.with_own(&own)).map(drop));
            let config =
                schema.decode(&block.body, &site).map(|it| _ = locked(&configs).insert(id, it));
            all([
                config,
                check_ignored(declared),
                site.before(declared, &instance),
                site.settle(declared, &instance, &own),
            ]
            .into_iter()
            .chain(provisioners))?;
        }
        Ok(Vec::new())
    })?;
    Ok(std::mem::take(&mut locked(&configs)))
}

pub fn ask_providers(run: &Run, configs: &Configs) -> Outcome {
    let blocks = Vec::from_iter(
        configs.iter().filter_map(|(id, config)| Some((run.graph.resource(*id)?, config))),
    );
    walk(&vec![Vec::new(); blocks.len()], &vec![true; blocks.len()], run.control, |at| {
        let (declared, config) = blocks[at];
        Errand::declared(run, declared, declared.address.clone().into())?
            .validate(config)
            .map(|()| Vec::new())
    })
}

fn check_provider(run: &Run, id: Id) -> Outcome {
    let vertex = &run.graph.vertices[id];
    let (Node::Provider(address, Some(block)), Some(frame)) =
        (&vertex.node, run.frames(vertex.branch).next())
    else {
        return Ok(());
    };
    let (own, mut said) = (&run.project.providers.catalog(&address.source)?.own, Vec::new());
    let config = own.block.decode(&block.body, &run.site(frame))?.unmarked_deep();
    run.pool.get(address)?.validate(own, &config, &mut said);
    sort_out(said, Some((&block.body, block.span)), address, run.control)
}

fn check_ignored(declared: &Declared) -> Outcome {
    let Ignored::Paths(paths) = &declared.block.lifecycle.ignored else { return Ok(()) };
    all(paths.iter().map(|(path, span)| match path.first() {
        Some(Step::Attribute(name)) if declared.subject.kind.block.field(name).is_none() => {
            let detail =
                format!("{} has no attribute {name:?} to ignore.", declared.block.name.kind);
            Err(Diagnostic::error("Unsupported attribute", detail).at(*span).into())
        }
        _ => Ok(()),
    }))
}
