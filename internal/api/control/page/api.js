// Talks to the server. Every request is posted, because keys are often secrets and URLs end up in logs.

const timeoutMs = 20000;

// NoContact means that nothing answered, or something other than Limpet did.
export class NoContact extends Error {}

// ask returns the answer, which has only the field error if Limpet refused the request.
export async function ask(path, request) {
  try {
    const response = await fetch(`api/v1/${path}`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json' },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(timeoutMs),
    });
    return await response.json();
  } catch (cause) {
    throw new NoContact('no contact', { cause });
  }
}
