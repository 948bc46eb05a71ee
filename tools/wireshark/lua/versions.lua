-- Finds the tables of a driver version, as ioctl-defs/catalog.cc does. A version is its position in
-- `tables.versions`, and an entry holds for the pairs of first and last positions in its `versions`.

local function pick(entries, version)
  for _, entry in ipairs(entries or {}) do
    local spans = entry.versions
    for i = 1, #spans, 2 do
      if version >= spans[i] and version <= spans[i + 1] then return entry end
    end
  end
end

local function name_in(entries, version)
  local entry = pick(entries, version)
  return entry and entry.name
end

local function parse_version(text)
  local branch, minor, patch = text:match("^(%d+)%.(%d+)%.(%d+)$")
  if not branch then branch, minor = text:match("^(%d+)%.(%d+)$") end
  if not branch then return nil end
  return { tonumber(branch), tonumber(minor), tonumber(patch or -1) }
end

local function is_before(a, b)
  for i = 1, 3 do
    if a[i] ~= b[i] then return a[i] < b[i] end
  end
  return false
end

-- The latest earlier release of the same branch, else the branch's first, else the latest earlier
-- release of any branch.
local function find_driver(text)
  local wanted = parse_version(text)
  if not wanted then return { mark = "unknown_driver" } end
  local earlier, same_branch
  for position, known in ipairs(tables.versions) do
    if known == text then return { version = position } end
    local parts = parse_version(known)
    if is_before(parts, wanted) then earlier = position end
    if parts[1] == wanted[1] and (earlier == position or not same_branch) then
      same_branch = position
    end
  end
  local version = same_branch or earlier
  if not version then return { mark = "unsupported_driver" } end
  return { version = version, mark = "inferred" }
end

local drivers = {}
local function driver_named(text)
  drivers[text] = drivers[text] or find_driver(text)
  return drivers[text]
end

-- The version nearest to `home` in which the struct has this size. Later ones go first.
local function version_with_size(name, size, home)
  for distance = 1, #tables.versions do
    for _, version in ipairs({ home + distance, home - distance }) do
      local layout = pick(tables.structs[name], version)
      if layout and layout.size == size then return version end
    end
  end
end
