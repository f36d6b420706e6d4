//! Builds the graph of a crate's units, and finds the circles in it.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use petgraph::{
    algo::{astar, tarjan_scc},
    graph::{DiGraph, NodeIndex},
};

use crate::source::{Crate, Mention};

/// The nodes are units. An edge holds the first place where one unit mentions the other.
type Graph<'a> = DiGraph<&'a str, &'a Mention>;

/// One unit's use of another.
#[derive(Debug)]
pub struct Import {
    /// The unit that imports.
    pub from: String,
    /// The unit that is imported.
    pub to: String,
    /// The file that holds the first such import.
    pub file: PathBuf,
    /// The line of that import.
    pub line: usize,
}

/// Imports that lead from a top-level module back to itself.
#[derive(Debug)]
pub struct Circle {
    /// The imports, in order.
    pub imports: Vec<Import>,
    /// All the units that both reach this circle and are reached from it, sorted by name.
    pub group: Vec<String>,
}

impl fmt::Display for Circle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "a circle among {}:", self.group.join(", "))?;
        for import in &self.imports {
            let Import { from, to, line, .. } = import;
            let file = import.file.display();
            writeln!(formatter, "  {file}:{line}: `{from}` imports `{to}`")?;
        }
        Ok(())
    }
}

pub(crate) fn circles(source: &Crate) -> Vec<Circle> {
    let graph = build(source);
    let mut circles = Vec::new();
    for group in tarjan_scc(&graph) {
        // Items of the root file may use each other freely, so a circle must pass through a module.
        let modules = group.iter().filter(|&&node| source.is_module(graph[node]));
        let shortest = modules
            .filter_map(|&module| shortest_circle(&graph, module))
            .min_by_key(|nodes| (nodes.len(), graph[nodes[0]]));

        if let Some(nodes) = shortest {
            let mut group: Vec<_> = group.iter().map(|&node| graph[node].to_owned()).collect();
            group.sort();
            circles.push(Circle {
                imports: imports_along(&graph, &nodes),
                group,
            });
        }
    }
    circles
}

fn build(source: &Crate) -> Graph<'_> {
    let mut graph = Graph::new();
    let mut nodes = BTreeMap::new();
    for mention in &source.mentions {
        let Some(target) = source.resolve(mention) else {
            continue;
        };
        let [from, to] = [mention.unit.as_str(), target]
            .map(|unit| *nodes.entry(unit).or_insert_with(|| graph.add_node(unit)));
        if from != to && !graph.contains_edge(from, to) {
            graph.add_edge(from, to, mention);
        }
    }
    graph
}

/// The nodes of a shortest way from `start` back to itself, with `start` at both ends.
fn shortest_circle(graph: &Graph, start: NodeIndex) -> Option<Vec<NodeIndex>> {
    let way_back = |next| astar(graph, next, |node| node == start, |_| 1, |_| 0);
    let (_, mut nodes) = graph
        .neighbors(start)
        .filter_map(way_back)
        .min_by_key(|(length, _)| *length)?;
    nodes.insert(0, start);
    Some(nodes)
}

fn imports_along(graph: &Graph, nodes: &[NodeIndex]) -> Vec<Import> {
    let mut imports = Vec::new();
    for pair in nodes.windows(2) {
        if let Some(edge) = graph.find_edge(pair[0], pair[1]) {
            imports.push(Import {
                from: graph[pair[0]].to_owned(),
                to: graph[pair[1]].to_owned(),
                file: graph[edge].file.clone(),
                line: graph[edge].line,
            });
        }
    }
    imports
}
