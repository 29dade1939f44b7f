//! Collects what a statement's parse tree names, through every view, domain, policy and SQL function that it reaches.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};

use derive_new::new;
use freshline_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3Default;

use super::objects::{Objects, Volatility, Wanted, functions_of};
use super::parsing::SearchPath;
use super::policies::Visibility;
use super::purity::{self, Verdict};
use super::routine::Definition;
use super::shapes;
use super::tree::{Node, Tree};
use crate::catalog::clock_words;
use crate::postgres::connection::{Borrowed, schemas};
use crate::query::{
    ColumnSet, Description, Inquiry, KeyRows, Premise, RoutineName, SESSION_USER, Usage, changing,
    not_a_select, refused,
};

/// A set of columns in a tree holds each column's number plus this, since system columns' are negative.
const COLUMN_OFFSET: i64 = 7;
/// The bodies of functions that one statement may reach.
const ROUTINES: usize = 200;

/// What [`resolve`] found that the description does not hold.
pub(super) struct Resolution {
    /// The statement's own text has a literal of a time type, which may have been written as `today`.
    pub(super) has_time_literal: bool,
}

/// A parse tree that is waiting to be read.
struct Pending {
    text: String,
    origin: Origin,
    context: Context,
}

/// What a parse tree is the definition of.
#[derive(Clone, PartialEq)]
enum Origin {
    Statement,
    View(u32),
    Policy {
        table: u32,
        name: String,
    },
    /// The body of a function. `text` is set if the server parses it anew at each call.
    Routine {
        name: String,
        text: Option<String>,
    },
    /// The constraint of a domain, or the default of a parameter.
    Attached,
}

/// All that decides what a part of the statement sees.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Context {
    current_user: String,
    /// The role whose policies apply to the tables that it names. In a view, that is the view's owner.
    reader: String,
    /// `None` is the node's own, which is only resolved if a function needs it.
    path: Option<SearchPath>,
    /// The function around it that is declared IMMUTABLE, if there is one.
    immutable: Option<String>,
    /// No outline shows this part.
    is_hidden: bool,
}

/// Fills in all that `description` says about relations, functions and shapes, from the statement's tree.
///
/// `path` is the one that it was parsed under, if it has an identity. The premises are listed, and not read yet.
pub(super) async fn resolve(
    connection: &Borrowed,
    objects: &mut Objects,
    inquiry: &Inquiry,
    path: Option<&SearchPath>,
    statement: String,
    description: &mut Description,
) -> Result<Resolution> {
    let node = connection.session().role().to_owned();
    let role = description.access.as_ref().map_or(&node, |access| &access.role).clone();
    let key_role =
        if description.access.as_ref().is_some_and(|it| it.can_assume) { &role } else { &node }.clone();
    let context = Context {
        current_user: role.clone(),
        reader: role.clone(),
        path: path.cloned(),
        immutable: None,
        is_hidden: false,
    };
    let pending = VecDeque::from([Pending { text: statement, origin: Origin::Statement, context }]);
    description.has_no_effects = true;
    let mut resolver =
        Resolver::new(connection, objects, inquiry, description, key_role, vec![node, role], pending);
    let (mut revision, mut has_time_literal) = (Xxh3Default::new(), false);
    while let Some(pending) = resolver.pending.pop_front() {
        let unreadable = || Error::Config("PostgreSQL's parse tree cannot be read: upgrade Freshline".into());
        let tree = Tree::parse(&pending.text).ok_or_else(unreadable)?;
        pending.text.hash(&mut revision);
        resolver.read(&tree, &pending).await?;
        if pending.origin == Origin::Statement {
            has_time_literal = holds_time_literal(&tree, resolver.objects);
            resolver.description.shapes = shapes::of_columns(tree.root(), resolver.objects);
        }
    }
    description.revision = revision.finish();
    Ok(Resolution { has_time_literal })
}

#[derive(new)]
struct Resolver<'a> {
    connection: &'a Borrowed,
    objects: &'a mut Objects,
    inquiry: &'a Inquiry,
    description: &'a mut Description,
    /// The role that key queries run as.
    key_role: String,
    /// The roles that may parse the body of a function.
    parsers: Vec<String>,
    pending: VecDeque<Pending>,
    /// What has been followed already, by OID. The same object may see other rows in another context.
    #[new(default)]
    relations: BTreeSet<(u32, Context)>,
    #[new(default)]
    routines: BTreeSet<(u32, Context)>,
    #[new(default)]
    domains: BTreeSet<(u32, Context)>,
}

impl Resolver<'_> {
    async fn read(&mut self, tree: &Tree<'_>, Pending { origin, context, .. }: &Pending) -> Result<()> {
        match (tree.nodes().try_for_each(check_read_only), origin) {
            (Err(_), Origin::Routine { .. }) => {
                self.description.has_no_effects = false;
                return self
                    .obstruct(Error::Config("it writes or locks: call it outside the cache".into()), origin);
            }
            (checked, _) => checked?,
        }
        let mut wanted = Wanted::named_in(tree);
        self.objects.fetch(self.connection, &wanted).await?;
        // Up to PostgreSQL 15, a view's tree also names the view itself.
        wanted.relations.retain(|id| *origin != Origin::View(*id));
        self.note_names(tree, origin)?;
        for id in &wanted.relations {
            self.note_rivals(*id, origin, context)?;
            if self.relations.insert((*id, context.clone())) {
                self.follow_relation(*id, context).await?;
            }
        }
        self.description.has_hidden_reads |= context.is_hidden && !wanted.relations.is_empty();
        let verdict = purity::judge(tree, self.objects, self.inquiry)?;
        self.follow_domains(tree, &verdict, context);
        for id in &verdict.routines {
            if self.routines.insert((*id, context.clone())) {
                self.follow_routine(*id, context).await?;
            }
        }
        let is_mutable = verdict.reads_session() || verdict.clock.is_some() || !wanted.relations.is_empty();
        if let Some(name) = context.immutable.as_ref().filter(|_| is_mutable) {
            // The server computes such a call once for a prepared statement, and then gives that value to everyone.
            let cause = format!("the function {name} is declared IMMUTABLE, and is not: declare it STABLE");
            self.description.obstacle.get_or_insert(Error::Config(cause));
        }
        if let Origin::Routine { text: Some(text), .. } = origin
            && let Some(word) = clock_words(text).find(|word| text[..word.start].ends_with('\''))
            && holds_time_literal(tree, self.objects)
        {
            self.obstruct(changing(&format!("the time '{}'", &text[word])), origin)?;
        }
        self.take_in(verdict, origin)
    }

    fn take_in(&mut self, verdict: Verdict, origin: &Origin) -> Result<()> {
        let clock = verdict.clock.map(|error| self.locate(error, origin)).transpose()?;
        let description = &mut *self.description;
        description.clock = description.clock.take().or(clock);
        description.approximation = description.approximation.take().or(verdict.approximation);
        description.times_from_text = description.times_from_text.max(verdict.times);
        description.has_no_effects &= !verdict.may_have_effects;
        let custom = verdict.settings.iter().filter(|name| *name != SESSION_USER);
        description.premises.extend(custom.map(|name| (Premise::Default(name.clone()), 0)));
        description.settings.names.extend(verdict.settings);
        description.settings.pinned.extend(verdict.pinned_settings);
        verdict.obstacle.map_or(Ok(()), |obstacle| self.obstruct(obstacle, origin))
    }

    /// Notes why the log cannot prove the statement, unless an earlier reason is known.
    fn obstruct(&mut self, obstacle: Error, origin: &Origin) -> Result<()> {
        let obstacle = self.locate(obstacle, origin)?;
        self.description.obstacle.get_or_insert(obstacle);
        Ok(())
    }

    /// Says in the error where its cause is.
    fn locate(&self, error: Error, origin: &Origin) -> Result<Error> {
        Ok(match origin {
            Origin::Statement | Origin::Attached => error,
            Origin::View(id) => error.at(format_args!("view {}", self.objects.relation(*id)?.tag_name())),
            Origin::Policy { table, name } => {
                error.at(format_args!("policy {name:?} on {}", self.objects.relation(*table)?.tag_name()))
            }
            Origin::Routine { name, .. } => error.at(format_args!("function {name}")),
        })
    }

    /// Queues a view's definition, or the policies that apply to a table.
    async fn follow_relation(&mut self, id: u32, context: &Context) -> Result<()> {
        let relation = self.objects.relation(id)?;
        if let Some(text) = relation.definition.clone() {
            let reader = relation.owner.clone().unwrap_or_else(|| context.current_user.clone());
            let context = Context { reader, ..context.clone() };
            self.pending.push_back(Pending { text, origin: Origin::View(id), context });
            return Ok(());
        }
        let is_secured = relation.row_security && self.description.access.is_some();
        // A foreign server may do anything, and so may a policy that is not looked at.
        self.description.has_no_effects &= !relation.is_foreign && is_secured == relation.row_security;
        let Some(usage) = self.description.relations.get_mut(&relation.tag_name()) else { return Ok(()) };
        let Some(access) = &self.description.access else { return Ok(()) };
        let for_keys = Visibility::read(self.connection, id, &self.key_role).await?;
        usage.key_rows = match (for_keys.is_readable, for_keys.is_filtered()) {
            (true, false) => KeyRows::All,
            (true, true) if access.can_assume => KeyRows::Visible,
            _ => KeyRows::Unrelated,
        };
        if !is_secured {
            return Ok(());
        }
        let visibility = match context.reader == self.key_role {
            true => for_keys,
            false => Visibility::read(self.connection, id, &context.reader).await?,
        };
        usage.policies.insert(context.reader.clone(), visibility.condition());
        self.description.premises.insert(Premise::Role(context.reader.clone()), 0);
        for policy in visibility.policies() {
            let origin = Origin::Policy { table: id, name: policy.name.clone() };
            self.pending.push_back(Pending { text: policy.tree.clone(), origin, context: context.clone() });
        }
        Ok(())
    }

    /// Queues the constraints of the domains that a value is converted to.
    fn follow_domains(&mut self, tree: &Tree<'_>, verdict: &Verdict, context: &Context) {
        let converts = |node: &Node<'_>| {
            matches!(node.kind(), "COERCETODOMAIN" | "PARAM")
                || functions_of(*node).any(|id| verdict.routines.contains(&id))
        };
        let context = Context { is_hidden: true, ..context.clone() };
        for id in self.objects.with_parts(tree.nodes().filter(converts).flat_map(Node::types)) {
            let Some(domain) = self.objects.data_type(id) else { continue };
            self.description.has_loose_cast |= domain.is_loose;
            if !domain.checks.is_empty() && self.domains.insert((id, context.clone())) {
                let check = |text: &String| Pending {
                    text: text.clone(),
                    origin: Origin::Attached,
                    context: context.clone(),
                };
                self.pending.extend(domain.checks.iter().map(check));
            }
        }
    }

    /// Queues the body of a function, or notes why it cannot be followed.
    async fn follow_routine(&mut self, id: u32, caller: &Context) -> Result<()> {
        let name = self.objects.function(id)?.name.clone();
        match self.queue_routine(id, &name, caller).await {
            Err(refusal @ Error::Config(_)) => {
                self.description.has_no_effects = false;
                self.obstruct(refusal, &Origin::Routine { name, text: None })
            }
            other => other,
        }
    }

    async fn queue_routine(&mut self, id: u32, name: &str, caller: &Context) -> Result<()> {
        if self.routines.len() > ROUTINES {
            return Err(Error::Config(format!(
                "the query reaches more than {ROUTINES} functions: make it simpler"
            )));
        }
        let definition = Definition::read(self.connection, id, &self.key_role).await?;
        definition.check()?;
        let role = definition.definer.as_ref().unwrap_or(&caller.current_user);
        self.description.premises.insert(Premise::Role(role.clone()), 0);
        let path = match (definition.search_path(), &caller.path) {
            (Some(written), _) => self.resolve_path(&schemas(written, role), role).await?,
            // A function that this one calls would look its names up in the caller's path as the owner resolves it.
            (None, _) if definition.definer.is_some() => SearchPath::default(),
            (None, Some(path)) => path.clone(),
            (None, None) => self.resolve_path(self.connection.session().schemas(), role).await?,
        };
        let stored = match &definition.stored {
            Some(stored) => stored.clone(),
            None if path == SearchPath::default() => {
                let cause = "a SECURITY DEFINER function calls it and has no search path: add SET search_path to that";
                return Err(Error::Config(cause.into()));
            }
            None => definition.parse(self.connection, name, &path).await?,
        };
        let function = self.objects.function(id)?;
        let routine = definition.routine(function, &stored);
        let key = RoutineName { schema: definition.schema.clone(), name: name.to_owned() };
        let known = self.description.routines.entry(key).or_insert_with(|| routine.clone());
        if *known != routine {
            (known.body, known.is_open_to_keys) = (None, false);
        }
        if let Some(text) = definition.defaults.clone() {
            let context = Context { reader: caller.current_user.clone(), is_hidden: true, ..caller.clone() };
            self.pending.push_back(Pending { text, origin: Origin::Attached, context });
        }
        let immutable = caller
            .immutable
            .clone()
            .or((function.volatility == Volatility::Immutable).then(|| name.to_owned()));
        let context = Context {
            current_user: role.clone(),
            reader: role.clone(),
            path: Some(path),
            immutable,
            is_hidden: caller.is_hidden,
        };
        let text = definition.stored.is_none().then_some(definition.text);
        if Tree::parse(&stored.tree).is_some() {
            self.pending.push_back(Pending {
                text: stored.tree,
                origin: Origin::Routine { name: name.to_owned(), text },
                context,
            });
        }
        Ok(())
    }

    async fn resolve_path(&mut self, written: &[String], role: &str) -> Result<SearchPath> {
        self.description.premises.extend(written.iter().map(|schema| (Premise::Schema(schema.clone()), 0)));
        SearchPath::resolve(self.connection, written, role, &self.parsers).await
    }

    /// Notes the places where a new relation would hide this one, if its name is looked up each time that it is used.
    fn note_rivals(&mut self, id: u32, origin: &Origin, context: &Context) -> Result<()> {
        let is_looked_up = matches!(origin, Origin::Statement | Origin::Routine { text: Some(_), .. });
        let (relation, path) = (self.objects.relation(id)?, context.path.as_ref().filter(|_| is_looked_up));
        let schemas = path.map_or(&[][..], |path| &path.schemas);
        let earlier = &schemas[..schemas.iter().position(|schema| *schema == relation.schema).unwrap_or(0)];
        let rival = |schema: &String| Premise::Rival { schema: schema.clone(), name: relation.name.clone() };
        self.description.premises.extend(earlier.iter().map(|schema| (rival(schema), 0)));
        Ok(())
    }

    /// Adds the tree's relations, columns and functions to the description.
    fn note_names(&mut self, tree: &Tree<'_>, origin: &Origin) -> Result<()> {
        let (objects, description) = (&*self.objects, &mut *self.description);
        for node in tree.nodes() {
            for id in functions_of(node) {
                let function = objects.function(id)?;
                // For any other role than the node's, the database checks this when it runs the statement.
                if !function.is_permitted && description.access.is_none() && description.routines.is_empty() {
                    let name = &function.name;
                    return Err(refused(&format!(
                        "permission denied for function {name}: GRANT it to the role in source.url"
                    )));
                }
                description.functions.insert(function.name.clone());
                description.set_functions.extend(function.gives_rows.then(|| function.name.clone()));
                description.aggregates.extend(function.is_aggregate.then(|| function.name.clone()));
            }
            // The fingerprint of a table covers the types of its columns.
            let types = node.types().filter(|_| node.kind() != "VAR");
            description.functions.extend(types.filter_map(|id| objects.data_type(id)?.own_name.clone()));
            let Some(ColumnsRead { relation, numbers }) = columns_read(node, origin) else { continue };
            let relation = objects.relation(relation)?;
            let usage = description.relations.entry(relation.tag_name()).or_insert_with(|| Usage {
                is_view: relation.definition.is_some(),
                definition: relation.outline.as_deref().map(|sql| sql.trim_end_matches(';').to_owned()),
                unique_indexes: relation.unique_indexes.clone(),
                owner: relation.owner.clone(),
                ..Usage::default()
            });
            let is_direct = *origin == Origin::Statement;
            if is_direct && node.kind() == "RANGETBLENTRY" {
                *usage.mentions.get_or_insert(0) += 1;
            }
            let columns = if is_direct { &mut usage.direct } else { &mut usage.through_views };
            let columns = columns.get_or_insert_default();
            for number in numbers {
                match relation.columns.get(&number) {
                    Some(name) => columns.insert(name),
                    None => *columns = ColumnSet::All,
                }
            }
        }
        Ok(())
    }
}

/// Some columns of one relation, by their numbers. Number 0 is the whole row.
struct ColumnsRead {
    relation: u32,
    numbers: Vec<i64>,
}

fn columns_read(node: Node<'_>, origin: &Origin) -> Option<ColumnsRead> {
    if let (Origin::Policy { table, .. }, "VAR") = (origin, node.kind()) {
        // A policy's own table is in no FROM. It is one level above the outermost of the policy's subqueries.
        let queries =
            std::iter::successors(node.parent(), |it| it.parent()).filter(|it| it.kind() == "QUERY");
        let is_own = node.number("varlevelsup")? as usize == queries.count();
        let number = node.word("varattno")?.parse().ok()?;
        return is_own.then(|| ColumnsRead { relation: *table, numbers: vec![number] });
    }
    let relation = node.number("relid").filter(|id| *id != 0 && *origin != Origin::View(*id))?;
    // These are the columns whose privileges the server checks.
    let numbers = node.numbers(&["selectedCols"]).map(|number| i64::from(number) - COLUMN_OFFSET);
    Some(ColumnsRead { relation, numbers: numbers.collect() })
}

fn holds_time_literal(tree: &Tree<'_>, objects: &Objects) -> bool {
    objects.holds_time(tree.nodes().filter(|node| node.kind() == "CONST").flat_map(Node::types))
}

fn check_read_only(node: Node<'_>) -> Result<()> {
    match node.kind() {
        "ROWMARKCLAUSE" => Err(locks_rows()),
        "QUERY" if node.number("commandType") != Some(1) => Err(not_a_select()),
        _ => Ok(()),
    }
}

pub(super) fn locks_rows() -> Error {
    Error::Config("a cached read can hold no lock: remove FOR UPDATE or FOR SHARE".into())
}
