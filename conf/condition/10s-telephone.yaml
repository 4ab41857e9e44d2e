seconds: 10
band: telephone
codec: g711
