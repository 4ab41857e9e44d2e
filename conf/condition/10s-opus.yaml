seconds: 10
codec: opus@8
