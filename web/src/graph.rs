//! Lays out the default branch's dependency graph: each project to the right of all that it reads.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use sluice_store::api::ProjectItem;

/// A larger part would be unreadable. A project's own page draws its neighbours.
const MAX_NODES: usize = 300;
const MAX_EDGES: usize = 1_500;
pub const NODE_HEIGHT: usize = 28;
const ROW: usize = NODE_HEIGHT + 10;
/// The gap between columns grows with the height, so that a fan of edges stays spread out.
const GAPS: std::ops::RangeInclusive<usize> = 48..=200;
const MARGIN: usize = 4;
const MAX_LABEL_CHARS: usize = 34;

/// Each part is a set of projects that are linked with each other, and with no other.
pub struct Graph<'a> {
    pub parts: Vec<Part<'a>>,
    /// How many linked projects are left out, because there are too many.
    pub left_out: usize,
}

pub struct Part<'a> {
    pub width: usize,
    pub height: usize,
    pub nodes: Vec<Node<'a>>,
    pub edges: Vec<Edge>,
}

pub struct Node<'a> {
    pub project: &'a ProjectItem,
    pub is_chosen: bool,
    pub label: String,
    pub x: usize,
    pub y: usize,
    pub width: usize,
}

/// The project at the index `to` of the part's nodes reads the one at `from`.
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// An SVG path.
    pub path: String,
}

/// A column and a row.
type Cell = (usize, usize);

/// Draws the projects that are `chosen`, with all that they read and all that read them. With none
/// chosen, it draws every linked project.
pub fn draw<'a>(
    projects: &'a [ProjectItem],
    chosen: Option<&dyn Fn(&ProjectItem) -> bool>,
) -> Graph<'a> {
    let projects = Vec::from_iter(projects.iter().filter(|project| project.on_default_branch));
    let index: HashMap<_, _> = projects.iter().enumerate().map(|(at, it)| (&it.name, at)).collect();
    let is_chosen = |at: usize| chosen.is_some_and(|chosen| chosen(projects[at]));
    let needs = projects
        .iter()
        .enumerate()
        .flat_map(|(to, it)| it.needs.iter().map(move |name| (name, to)));
    let edges = needs.filter_map(|(name, to)| Some((*index.get(name)?, to)));
    let edges = Vec::from_iter(
        edges.filter(|&(from, to)| chosen.is_none() || is_chosen(from) || is_chosen(to)),
    );

    let mut graph = Graph { parts: Vec::new(), left_out: 0 };
    let (mut nodes_drawn, mut edges_drawn) = (0, 0);
    for edges in connected_parts(projects.len(), &edges) {
        let mut members = Vec::from_iter(edges.iter().flat_map(|&(from, to)| [from, to]));
        members.sort_unstable();
        members.dedup();
        if nodes_drawn + members.len() > MAX_NODES || edges_drawn + edges.len() > MAX_EDGES {
            graph.left_out += members.len();
            continue;
        }
        (nodes_drawn, edges_drawn) = (nodes_drawn + members.len(), edges_drawn + edges.len());
        let place = |project| members.partition_point(|other| *other < project);
        let edges = Vec::from_iter(edges.into_iter().map(|(from, to)| (place(from), place(to))));
        let members = Vec::from_iter(members.iter().map(|&at| (projects[at], is_chosen(at))));
        graph.parts.push(draw_part(&members, &edges));
    }
    graph
}

/// The edges of each connected part, in the order of each part's first node.
fn connected_parts(nodes: usize, edges: &[(usize, usize)]) -> Vec<Vec<(usize, usize)>> {
    fn first_of(part: &mut [usize], mut node: usize) -> usize {
        while part[node] != node {
            part[node] = part[part[node]];
            node = part[node];
        }
        node
    }
    let mut part = Vec::from_iter(0..nodes);
    for &(from, to) in edges {
        let (one, other) = (first_of(&mut part, from), first_of(&mut part, to));
        part[one.max(other)] = one.min(other);
    }
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    edges.iter().for_each(|&edge| parts.entry(first_of(&mut part, edge.0)).or_default().push(edge));
    parts.into_values().collect()
}

fn draw_part<'a>(members: &[(&'a ProjectItem, bool)], edges: &[(usize, usize)]) -> Part<'a> {
    let (cells, routes) = arrange(members.len(), edges);
    let labels = Vec::from_iter(members.iter().map(|(project, _)| label(&project.name)));
    let all_cells = || cells.iter().chain(routes.iter().flatten());
    let rows = all_cells().map(|cell| cell.1 + 1).max().unwrap_or(0);
    let gap = (rows * ROW / 6).clamp(*GAPS.start(), *GAPS.end());
    let mut widths = vec![0; all_cells().map(|cell| cell.0 + 1).max().unwrap_or(0)];
    for ((column, _), label) in cells.iter().zip(&labels) {
        widths[*column] = widths[*column].max(22 + label.chars().count() * 15 / 2);
    }
    let left_of = |column: usize| MARGIN + widths[..column].iter().sum::<usize>() + column * gap;
    let top_of = |row: usize| MARGIN + row * ROW;
    let edge = |(route, &(from, to)): (&Vec<Cell>, &(usize, usize))| {
        let mut path = String::new();
        for pair in route.windows(2) {
            let (left, right) = (left_of(pair[0].0) + widths[pair[0].0], left_of(pair[1].0));
            let [start, end] = [pair[0].1, pair[1].1].map(|row| top_of(row) + NODE_HEIGHT / 2);
            let (pen, bend) = (if path.is_empty() { 'M' } else { 'L' }, left + gap / 2);
            _ = write!(path, "{pen}{left} {start}C{bend} {start} {bend} {end} {right} {end}");
        }
        Edge { from, to, path: path + "m-6 -3.5l6 3.5l-6 3.5" }
    };
    let node = |((&(project, is_chosen), label), &(column, row)): (
        (&(&'a ProjectItem, bool), String),
        &Cell,
    )| Node {
        project,
        is_chosen,
        label,
        x: left_of(column),
        y: top_of(row),
        width: widths[column],
    };
    Part {
        width: left_of(widths.len()) - gap + MARGIN,
        height: top_of(rows) - ROW + NODE_HEIGHT + MARGIN,
        edges: routes.iter().zip(edges).map(edge).collect(),
        nodes: members.iter().zip(labels).zip(&cells).map(node).collect(),
    }
}

/// Shortens a name from the front, since the end of a path says most.
fn label(name: &str) -> String {
    match name.chars().count().checked_sub(MAX_LABEL_CHARS) {
        Some(over @ 1..) => ['…'].into_iter().chain(name.chars().skip(over + 1)).collect(),
        _ => name.to_owned(),
    }
}

/// Returns a cell for each node, and for each edge the cells that it passes through, which hold no node.
fn arrange(nodes: usize, edges: &[(usize, usize)]) -> (Vec<Cell>, Vec<Vec<Cell>>) {
    let mut column = vec![0; nodes];
    // No chain has more links than there are nodes. The limit also ends the loop on a cycle.
    for _ in 0..nodes {
        for &(from, to) in edges {
            column[to] = column[to].max(column[from] + 1).min(nodes);
        }
    }
    // An edge that skips columns gets a blank in each, which the edges from one node share.
    let mut blanks = HashMap::new();
    let mut sources = vec![Vec::new(); nodes];
    let mut routes = Vec::new();
    for &(from, to) in edges {
        let mut route = vec![from];
        for between in column[from] + 1..column[to] {
            route.push(*blanks.entry((from, between)).or_insert_with(|| {
                column.push(between);
                sources.push(route[route.len() - 1..].to_vec());
                column.len() - 1
            }));
        }
        sources[to].extend(route.last());
        routes.push([route, vec![to]].concat());
    }

    let mut order = Vec::from_iter(0..column.len());
    order.sort_by_key(|&node| column[node]);
    let is_same_column = |a: &usize, b: &usize| column[*a] == column[*b];
    let rows = order.chunk_by(is_same_column).map(<[_]>::len).max().unwrap_or(0);
    let mut row = vec![0; column.len()];
    for stack in order.chunk_by_mut(is_same_column) {
        // Each node goes level with the nodes that it reads, so that few edges cross.
        stack.sort_by_key(|&node| {
            sources[node].iter().map(|&from| row[from] * 60).sum::<usize>()
                / sources[node].len().max(1)
        });
        // A short column is spread over the whole height, so that its edges leave far apart.
        for (at, &node) in stack.iter().enumerate() {
            row[node] = (2 * at + 1) * rows / (2 * stack.len());
        }
    }
    let cell = |node: usize| (column[node], row[node]);
    (
        (0..nodes).map(cell).collect(),
        routes.into_iter().map(|route| route.into_iter().map(cell).collect()).collect(),
    )
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn edges_go_right_a_column_at_a_time_and_through_no_node(pairs in prop::collection::vec((0..12usize, 0..12usize), 0..30)) {
            let edges: Vec<_> = pairs.into_iter().filter(|(from, to)| from > to).collect();
            let (cells, routes) = arrange(12, &edges);
            let taken: HashSet<_> = cells.iter().collect();
            prop_assert_eq!(taken.len(), 12);
            for (route, (from, to)) in routes.iter().zip(edges) {
                prop_assert_eq!((route[0], route[route.len() - 1]), (cells[from], cells[to]));
                prop_assert!(route.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1));
                prop_assert!(route[1..route.len() - 1].iter().all(|cell| !taken.contains(cell)));
            }
        }
    }

    #[test]
    fn a_cycle_is_drawn_too() {
        let (cells, routes) = arrange(2, &[(0, 1), (1, 0)]);
        assert!(cells[0] != cells[1] && routes.len() == 2);
    }
}
