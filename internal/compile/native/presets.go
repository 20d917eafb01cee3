package native

import "limpet.dev/limpet/internal/model/snapshot"

// presets has the sources that each protocol's name stands for.
var presets = map[string][]snapshot.Source{
	"mcp": {
		{Kind: snapshot.LearnHeader, Name: "Mcp-Session-Id", End: snapshot.EndsOnDelete},
		// The older transport leaves the parameter's name to the server. These are the SDKs':
		// TypeScript, Java and most others; Python; Go.
		{Kind: snapshot.Query, Name: "sessionId", Follows: true},
		{Kind: snapshot.Query, Name: "session_id", Follows: true},
		{Kind: snapshot.Query, Name: "sessionid", Follows: true},
		{Kind: snapshot.LearnText, Name: "sessionId={key}", Handshake: snapshot.EventStream, End: snapshot.EndsWithResponse},
		{Kind: snapshot.LearnText, Name: "session_id={key}", Handshake: snapshot.EventStream, End: snapshot.EndsWithResponse},
		{Kind: snapshot.LearnText, Name: "sessionid={key}", Handshake: snapshot.EventStream, End: snapshot.EndsWithResponse},
	},
	"socket.io": {
		{Kind: snapshot.Query, Name: "sid", Follows: true, End: snapshot.EndsOnEngineIO},
		// Later packets have a sid too, which is a namespace's and never comes back.
		{Kind: snapshot.LearnText, Name: `"sid":"{key}"`, Handshake: snapshot.EngineIOHandshake},
	},
	"mqtt":       {{Kind: snapshot.MQTT}},
	"hocuspocus": {{Kind: snapshot.Hocuspocus}},
}
