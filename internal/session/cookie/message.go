package cookie

// SealMessage makes a message that only replicas with one of the secrets can read
// or forge. The purpose keeps it from being opened as another kind, or as a cookie.
func (k *Keys) SealMessage(purpose string, message []byte) []byte {
	return k.aeads[0].Seal(nil, nil, message, []byte("\x00"+purpose))
}

// OpenMessage returns what [Keys.SealMessage] was given.
func (k *Keys) OpenMessage(purpose string, sealed []byte) ([]byte, bool) {
	for _, aead := range k.aeads {
		if message, err := aead.Open(nil, nil, sealed, []byte("\x00"+purpose)); err == nil {
			return message, true
		}
	}
	return nil, false
}
