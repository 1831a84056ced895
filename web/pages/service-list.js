// The list of services. It keeps itself up to date.

import { fetchJson } from "../lib/api.js";
import { uploadCommand } from "../lib/commands.js";
import { byId, typedById } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { currentFilters, updateFilters, watchFilters } from "../lib/list-filters.js";
import { Poller } from "../lib/poller.js";
import init from "../viewer.js";
import { showNavigationBar } from "../views/navigation-bar.js";
import { clearError, showError } from "../views/notice.js";
import { showProjectMenu } from "../views/project-menu.js";
import { showServiceTable } from "../views/service-table.js";

/** @import { Caller, Service } from "../openapi.js" */

/** The user is waiting while there is no service yet. */
const POLL_INTERVAL_MS = { waiting: 2000, idle: 15_000 };

const searchInput = typedById("search", HTMLInputElement);
const projectMenu = typedById("project", HTMLSelectElement);
/** @type {Service[] | undefined} Those of all projects. */
let services;

/** @param {Caller} caller */
function show(caller) {
  const { project, search = "" } = currentFilters();
  if (searchInput.value.trim() !== search) searchInput.value = search;
  if (!services) return;
  const inProject = services.filter((service) => !project || service.project === project);
  const found = inProject.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
  showServiceTable(found);
  byId("count").textContent = formatCount(found.length, "service");
  byId("empty").hidden = inProject.length > 0;
  const words = ["--service NAME", "--label version=VERSION", "-- ./your-program"];
  byId("first-command").textContent = uploadCommand(
    "memtrace-record --continuous --upload",
    { caller, project },
    ...words,
  );
  showProjectMenu(
    project,
    services.map((service) => service.project),
  ).catch(showError);
}

/** @param {Caller} caller */
function startPolling(caller) {
  const poller = new Poller({
    load: (options) => fetchJson("GET services", {}, options),
    onResult: (all) => {
      clearError();
      services = all;
      show(caller);
    },
    onError: showError,
    isWaiting: (all) => all.length === 0,
    intervalMs: POLL_INTERVAL_MS,
  });
  poller.refresh();
}

try {
  const [caller] = await Promise.all([showNavigationBar(), init()]);
  projectMenu.onchange = () => updateFilters({ project: projectMenu.value });
  searchInput.oninput = () => updateFilters({ search: searchInput.value.trim() }, "search");
  watchFilters(() => show(caller));
  startPolling(caller);
} catch (error) {
  showError(error);
}
