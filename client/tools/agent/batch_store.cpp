#include "client/tools/agent/batch_store.hpp"

#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

using sqlite::Blob;

constexpr Bytes kPageOfItems = 4 * kMiB;

BatchSpec read_spec(Journal::Tables& tables, BatchStore::Id id) {
  std::string record;
  if (auto& row = tables.query("SELECT spec_record FROM specs WHERE batch = ?", id); row.step())
    row.read(record);
  return wire::decode<BatchSpec>(record);
}

bool is_taken(Journal::Tables& tables, const std::string& name) {
  return tables.query("SELECT 1 FROM batches WHERE name = ?", name).step();
}

}  // namespace

std::map<BatchStore::Id, BatchStatus> BatchStore::all() const {
  return journal_.run([](Journal::Tables& tables) {
    std::map<Id, BatchStatus> batches;
    auto& rows = tables.query(
        "SELECT id, name, state, done, failed, exit_status, submitted_ms, ended_ms, log_start, "
        "obstacle, info_record FROM batches");
    while (rows.step()) {
      Id id = 0;
      BatchStatus each;
      std::string info;
      rows.read(id, each.name, each.state, each.done, each.failed, each.exit_status,
                each.submitted_ms, each.ended_ms, each.log_start, each.activity.obstacle, info);
      each.info = wire::decode<BatchInfo>(info);
      batches[id] = std::move(each);
    }
    return batches;
  });
}

BatchStore::Id BatchStore::add(BatchStatus& status, const BatchSpec& spec) const {
  Id id = 0;
  std::tie(id, status.name) = journal_.run([&](Journal::Tables& tables) {
    std::string name = status.name;
    if (is_taken(tables, name))
      fail(ErrorCode::invalid_argument,
           "you have a batch {} already. Choose another name, or run `fallow remove {}`",
           quote(name), printable(shell_word(name)));
    tables.change("INSERT INTO batches (submitted_ms, info_record) VALUES (?, ?)",
                  status.submitted_ms, Blob{wire::encode(status.info)});
    const Id made = tables.last_id();
    for (Id number = made; name.empty() || is_taken(tables, name); ++number)
      name = fmt::format("batch-{}", number);
    tables.change("UPDATE batches SET name = ? WHERE id = ?", name, made);
    tables.change("INSERT INTO specs VALUES (?, ?)", made, Blob{wire::encode(spec)});
    return std::pair(made, name);
  });
  return id;
}

BatchSpec BatchStore::spec(Id id) const {
  return journal_.run([&](Journal::Tables& tables) { return read_spec(tables, id); });
}

void BatchStore::set_spec(Id id, const BatchSpec& spec) const {
  journal_.run([&](Journal::Tables& tables) {
    tables.change("UPDATE specs SET spec_record = ? WHERE batch = ?", Blob{wire::encode(spec)}, id);
  });
}

Assignment BatchStore::assignment(Id id, std::uint64_t count) const {
  return journal_.run([&](Journal::Tables& tables) {
    Assignment assignment{.spec = read_spec(tables, id)};
    bool has_begun = false;
    if (auto& row = tables.query("SELECT has_begun, lease FROM batches WHERE id = ?", id);
        row.step())
      row.read(has_begun, assignment.last_lease);
    if (!has_begun) return assignment;
    assignment.states.resize(count);
    for (auto& rows = tables.query("SELECT position, state FROM items WHERE batch = ?", id);
         rows.step();) {
      std::size_t index = 0;
      char state = 0;
      rows.read(index, state);
      assignment.states.at(index) = state;
    }
    return assignment;
  });
}

std::pair<std::uint64_t, std::uint64_t> BatchStore::record(Id id, const BatchStatus& status,
                                                           const Record& record) const {
  return journal_.run([&](Journal::Tables& tables) {
    std::uint64_t done = status.done;
    std::uint64_t failed = status.failed;
    const bool has_histories =
        tables.query("SELECT 1 FROM histories WHERE id > ?1 AND id < ?1 || '0'", status.info.folder)
            .step();
    for (const Item& item : record.items) {
      if (item.state == ItemState::left) {
        done -= static_cast<std::uint64_t>(
            tables.change("DELETE FROM items WHERE batch = ? AND number = ?", id, item.number));
        continue;
      }
      tables.change("REPLACE INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", id,
                    item.number, item.index, item.state, item.in_files, Blob{item.tag},
                    Blob{item.failure}, Blob{item.out}, Blob{item.errors}, Blob{item.result});
      if (item.state == ItemState::started) continue;
      ++(item.state == ItemState::failed ? failed : done);
      if (has_histories)
        tables.change("DELETE FROM histories WHERE id = ?",
                      history_of(status.info.folder, item.number));
    }
    tables.change(
        "UPDATE batches SET done = ?, failed = ?, has_begun = has_begun OR ?, "
        "lease = coalesce(nullif(?, ''), lease) WHERE id = ?",
        done, failed, record.begins, record.lease, id);
    return std::pair(done, failed);
  });
}

void BatchStore::update(Id id, const BatchStatus& status, bool retries) const {
  journal_.run([&](Journal::Tables& tables) {
    if (retries)
      tables.change("DELETE FROM items WHERE batch = ? AND state IN (?, ?)", id, ItemState::started,
                    ItemState::failed);
    tables.change(
        "UPDATE batches SET state = ?, failed = ?, exit_status = ?, ended_ms = ?, log_start = ?, "
        "obstacle = ? WHERE id = ?",
        status.state, status.failed, status.exit_status, status.ended_ms, status.log_start,
        status.activity.obstacle, id);
  });
}

std::vector<Item> BatchStore::items(Id id, const ReadItems& request) const {
  return journal_.run([&](Journal::Tables& tables) {
    // The plus keeps SQLite from sorting the whole batch.
    auto& rows = tables.query(
        request.by_sequence
            ? "SELECT * FROM items WHERE +batch = ? AND sequence >= ? ORDER BY sequence"
            : "SELECT * FROM items WHERE batch = ? AND number >= ? ORDER BY number",
        id, request.from);
    std::vector<Item> page;
    for (Bytes bytes = 0; page.size() < request.most && bytes < kPageOfItems && rows.step();) {
      Item item;
      Id batch = 0;
      rows.read(item.sequence, batch, item.number, item.index, item.state, item.in_files, item.tag,
                item.failure, item.out, item.errors, item.result);
      bytes += item.failure.size() + item.out.size() + item.errors.size() + item.result.size();
      if (item.state != ItemState::started) page.push_back(std::move(item));
    }
    return page;
  });
}

void BatchStore::remove(Id id) const {
  journal_.run(
      [&](Journal::Tables& tables) { tables.change("DELETE FROM batches WHERE id = ?", id); });
}

void BatchStore::sweep() const {
  for (bool has_more = true; has_more;) {
    has_more = journal_.run([](Journal::Tables& tables) {
      auto& row =
          tables.query("SELECT batch FROM specs WHERE batch NOT IN (SELECT id FROM batches)");
      if (!row.step()) return false;
      Id id = 0;
      row.read(id);
      row.reset();
      if (tables.change("DELETE FROM items WHERE sequence IN "
                        "(SELECT sequence FROM items WHERE batch = ? LIMIT 5000)",
                        id) == 0)
        tables.change("DELETE FROM specs WHERE batch = ?", id);
      return true;
    });
  }
}

}  // namespace fallow::agent
