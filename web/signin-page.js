import { send } from "./api.js";
import { byId, typed } from "./dom.js";
import { complain } from "./frame.js";

/** @returns {string} the page that sent the user here, unless it is another site's */
function destination() {
  const wanted = URL.parse(location.hash.slice(1), location.origin);
  return location.hash && wanted?.origin === location.origin ? wanted.href : "/";
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  const { value: token } = typed("token", HTMLInputElement);
  send("POST", "session", { token }).then(() => location.replace(destination()), complain);
};
